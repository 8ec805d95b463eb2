"""Records a value's shape: the facts about it that its stored form loses.

A record's *draft* is what pydantic's validation makes of its stored form. The shape lists the
attributes that are wrong in the draft.
"""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from scheduler.model.arguments.annotations import CONTAINERS, annotation_of
from scheduler.model.arguments.rebuild import Rebuilder, Shape, fresh, single_value
from scheduler.model.arguments.records import (
    class_name,
    field_names,
    is_record,
    same,
    state_of,
    unparametrized,
    validates_itself,
)
from scheduler.model.codec import BadValue, Encoder, as_read
from scheduler.model.encryption import Encrypted, Keyring, Secret


class Describer:
    """Describes the arguments of one job."""

    def __init__(self, encoder: Encoder, keyring: Keyring) -> None:
        self._encoder = encoder
        self._keyring = keyring
        self.classes: dict[str, type] = {}
        """The classes that the shapes name."""
        self._in_progress: set[int] = set()

    def read_back(self, encoded: Any) -> Any:
        """What a worker starts from: the stored form, with its secrets decrypted."""
        stored = fresh(as_read({"": encoded})[""])
        return self._keyring.decrypt_all(stored, []) if self._encoder.has_secrets else stored

    def shape(self, value: Any, stored: Any, exact: bool = False) -> Shape:
        """`exact` is true inside a model, as for `Rebuilder.value`."""
        cls = type(value)
        if isinstance(value, Mapping | list | tuple | set | frozenset):
            return self._container(value, stored, exact)
        if cls in (type(stored), Encrypted):
            return None
        if isinstance(value, datetime) and isinstance(stored, datetime):
            return None
        if self.classes.setdefault(class_name(cls), cls) is not cls:
            raise BadValue(f"two different classes have the name {class_name(cls)}; rename one")
        if is_record(cls):
            return self._record(value, stored, exact or validates_itself(cls))
        shape: dict[str, Any] = {"kind": "value", "class": class_name(cls)}
        with suppress(Exception):  # On an error, the annotation must make the value.
            if not same(value, single_value(cls, stored)):
                shape["lossy"] = True
        return shape

    def _container(self, value: Any, stored: Any, exact: bool) -> Shape:
        parts = {"items": self._each(value, stored, exact)}
        kind = next((name for name, cls in CONTAINERS.items() if isinstance(value, cls)), "dict")
        if kind == "dict":
            items = self._each(value.values(), stored.values(), exact, stored)
            parts = {"keys": parts["items"], "items": items}
        parts = {name: shapes for name, shapes in parts.items() if any(shapes)}
        if not parts and type(value) in (dict, list):
            return None
        return {"kind": kind, "class": class_name(type(value)), **parts}

    def _each(self, values: Any, stored: Any, exact: bool, places: Any = None) -> list[Shape]:
        shapes: list[Shape] = []
        try:
            for value, item in zip(values, stored, strict=True):
                shapes.append(self.shape(value, item, exact))
        except BadValue as fault:
            raise fault.inside(list(places)[len(shapes)] if places else len(shapes)) from None
        return shapes

    def _record(self, record: Any, stored: Any, exact: bool) -> Shape:
        if id(record) in self._in_progress:
            raise BadValue("it contains itself")
        cls = type(record)
        shape: dict[str, Any] = {"kind": "record", "class": class_name(cls)}
        if bases := [class_name(base) for base in _bases(cls)]:
            shape["bases"] = bases
        if (draft := _draft(record, stored)) is None:
            shape["whole"] = True
        self._in_progress.add(id(record))
        try:
            if fields := self._corrections(record, draft, stored, exact):
                shape["fields"] = fields
        finally:
            self._in_progress.remove(id(record))
        given = getattr(record, "model_fields_set", None)
        if isinstance(record, BaseModel) and given != getattr(draft, "model_fields_set", None):
            shape["set"] = sorted(record.model_fields_set)
        return shape

    def _corrections(self, record: Any, draft: Any, stored: Any, exact: bool) -> dict[str, Any]:
        """An entry for each attribute of the record that is wrong in its draft."""
        corrections, owner = {}, annotation_of(type(record))
        drafted = {} if draft is None else state_of(draft)
        shown = stored if isinstance(stored, dict) else {}
        for name, value in state_of(record).items():
            if name in drafted and same(value, drafted[name]):
                continue
            try:
                _refuse_excluded(record, name, value)
                encoded = self._encoder.value(value, in_model=True)
                own = self.read_back(encoded)
                shape = self.shape(value, own, exact)
            except BadValue as fault:
                if _is_made_by_instance(record, name, value, drafted):
                    continue
                raise fault.inside(name) from None
            # A conversion, or a value under `Any`, differs from the passed one and is still right.
            # In a generic dataclass that depends on the handler's annotation.
            if name in drafted and not getattr(type(record), "__parameters__", ()):
                rebuilder, read = Rebuilder(self.classes), self.read_back(shape)
                rebuilt = rebuilder.field(owner, drafted, name, own, read, exact)
                if same(rebuilt, drafted[name]):
                    continue
            corrections[name] = {"shape": shape}
            if name not in shown or not same(own, shown[name]):
                corrections[name]["value"] = encoded
        return corrections


def corrects(shape: Shape) -> bool:
    """Whether the shape has a record that pydantic gets wrong even if it knows the class."""
    return shape is not None and (
        "fields" in shape or "set" in shape or any(map(corrects, shape.get("items", ())))
    )


def _draft(record: Any, stored: Any) -> Any:
    """What validation makes of a record's stored form. None if that cannot be corrected."""
    try:
        draft = annotation_of(type(record)).convert(fresh(stored))
        drafted = state_of(draft)
    except Exception:
        return None
    # Such an attribute comes from a dataclass's `__init__`, which validation does not call.
    missing = state_of(record).keys() - drafted.keys() - set(field_names(type(record)))
    return None if missing and not validates_itself(type(record)) else draft


def _bases(cls: type) -> list[type]:
    itself = (cls, unparametrized(cls))
    return [base for base in cls.__mro__[:-1] if base not in itself and base is not BaseModel]


def _refuse_excluded(record: object, name: str, value: object) -> None:
    """Refuse a field with `exclude=True`, which may be a password. Beanie's UUID is allowed."""
    if not isinstance(record, BaseModel) or name not in record.model_fields_set:
        return
    field = type(record).model_fields.get(name)
    if field and field.exclude and not isinstance(value, UUID | Secret | None):
        raise BadValue(
            "it is set, but has exclude=True, which forbids storing it; remove that, or make the "
            "field a SecretStr"
        )


def _is_made_by_instance(record: Any, name: str, value: object, drafted: dict[str, Any]) -> bool:
    """Whether an attribute that cannot be stored is one that each instance makes for itself."""
    if not isinstance(record, BaseModel):
        return not any(f.name == name and (f.init or f.compare) for f in dataclasses.fields(record))
    if name in record.__private_attributes__:
        return True
    is_default = name in drafted and name not in record.model_fields_set
    return is_default and type(drafted[name]) is type(value)
