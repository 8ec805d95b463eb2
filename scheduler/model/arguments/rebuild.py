"""Rebuilds a value from its stored form, its shape and its annotation.

The shape names the value's class, but that name only chooses among the classes that the annotation
allows. If it matches none, pydantic converts the stored form to the annotated type.

`exact` is true inside a model. The model's validators have already run on those values, so they
must come back as they were, and are not converted again.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from typing import Any
from uuid import UUID

from bson import Int64, ObjectId
from pydantic import BaseModel, ValidationError

from scheduler.model.arguments.annotations import CONTAINERS, Annotation, annotation_of
from scheduler.model.arguments.records import (
    class_name,
    field_names,
    is_record,
    set_state,
    state_of,
    unparametrized,
    validates_itself,
)
from scheduler.model.codec import BadValue, Encoder, as_bytes

Shape = dict[str, Any] | None
"""None stands for a plain value. docs/internals/storage.md describes the others."""


class Rebuilder:
    """Rebuilds values, both in a worker and as a trial in the call that adds the job.

    The trial gives `passed`, the classes of the caller's values by name, and each class must then
    be found again exactly. A worker is more tolerant, because a class may have been renamed since,
    or a caller that adds jobs by name may have classes of its own.
    """

    def __init__(self, passed: Mapping[str, type] | None = None) -> None:
        self._passed = passed

    def value(self, stored: Any, shape: Shape, annotation: Annotation, exact: bool = False) -> Any:
        """Rebuild any value. One with no shape becomes the annotated type, unless `exact`."""
        if shape is None:
            return fresh(stored) if exact else convert(annotation, fresh(stored))
        # A value with a shape does not pass through pydantic, so its validators are run here.
        if not exact and annotation.after_validators:
            without, validators = annotation.after_validators
            return convert(validators, self.value(stored, shape, without))
        if shape["kind"] == "record":
            return self._record(stored, shape, annotation, exact)
        if shape["kind"] == "value":
            return self._single(stored, shape, annotation, exact)
        return self._container(stored, shape, annotation, exact)

    def field(
        self,
        owner: Annotation,
        state: Mapping[str, Any],
        name: str,
        stored: Any,
        shape: Shape,
        exact: bool,
    ) -> Any:
        """Rebuild one attribute of a record. `state` has the record's attributes so far."""
        annotation = owner.value(name)
        if name not in field_names(owner.classes[0]):
            exact = True
            if annotation.hint is Any and name in state:  # Use its initial value's class.
                annotation = annotation_of(type(state[name]) | Any)
        return _inside(name, lambda: self.value(stored, shape, annotation, exact))

    def _single(
        self, stored: Any, shape: dict[str, Any], annotation: Annotation, exact: bool
    ) -> Any:
        """Rebuild an object that is stored as one plain value, such as an enum or a date."""
        if "lossy" not in shape and (cls := annotation.find(shape["class"])):
            with suppress(ValueError, TypeError):  # On an error, let pydantic try below.
                return self._checked(single_value(cls, stored), shape)
        if annotation.takes_anything:
            return fresh(stored)
        value = convert(annotation, fresh(stored))
        if class_name(type(value)) == shape["class"]:
            if "lossy" in shape:
                raise BadValue(f"this {_short_name(shape)} cannot be stored without changing it")
        elif isinstance(value, UUID | ObjectId) and value == stored:
            # A driver's subclass of an id becomes the annotated class, also in a model.
            return value
        elif exact or not _is_stored_as(value, stored):
            raise _other_class(shape, value)
        return self._checked(value, shape) if isinstance(value, Enum) else value

    def _container(
        self, stored: Any, shape: dict[str, Any], annotation: Annotation, exact: bool
    ) -> Any:
        """Rebuild a dict, list, tuple or set: choose its class, and then fill it."""
        cls = _container_class(shape, annotation)
        if cls is None and annotation.takes_anything:
            return fresh(stored)
        if cls is None and exact:
            cls = CONTAINERS[shape["kind"]]
        if cls is None or cls is defaultdict:
            # Let pydantic choose, as when a tuple was passed for `list[int]` or a dict for a
            # model. Also, only pydantic can work out a defaultdict's factory.
            items = self._items(stored, shape, annotation, exact, convert_plain=False)
            converted = convert(annotation, items)
            cls = type(converted)
            if "items" not in shape or cls not in CONTAINERS.values():
                return converted
            # pydantic has validated the rebuilt items again, which may have changed them.
            # Keep only its choice of class.
        items = self._items(stored, shape, annotation, exact)
        is_named_tuple = hasattr(cls, "_fields")
        return cls(*items) if is_named_tuple else cls(items)

    def _items(
        self,
        stored: Any,
        shape: dict[str, Any],
        annotation: Annotation,
        exact: bool,
        convert_plain: bool = True,
    ) -> Any:
        """Rebuild a container's contents, as a plain list or dict."""

        def rebuilt(place: object, item: Any, own: Shape, inner: Annotation) -> Any:
            if own is None and not convert_plain:
                return fresh(item)
            return _inside(place, lambda: self.value(item, own, inner, exact))

        shapes = shape.get("items") or [None] * len(stored)
        if isinstance(stored, list):
            pairs = enumerate(zip(stored, shapes, strict=True))
            return [rebuilt(n, item, own, annotation.item(n)) for n, (item, own) in pairs]
        keys, key_shapes = annotation.key(), shape.get("keys") or [None] * len(stored)
        return {
            rebuilt(key, key, key_shape, keys): rebuilt(key, item, own, annotation.value(key))
            for (key, item), key_shape, own in zip(stored.items(), key_shapes, shapes, strict=True)
        }

    def _record(
        self, stored: Any, shape: dict[str, Any], annotation: Annotation, exact: bool
    ) -> Any:
        """Rebuild a model or dataclass: choose its class, and then build it."""
        cls = annotation.find(shape["class"], shape.get("bases", ()))
        if cls is None:
            if annotation.takes_anything:
                return fresh(stored)
            # The class may have been renamed, so let pydantic choose one.
            _refuse_a_guess(stored, shape, annotation)
            converted = convert(annotation, fresh(stored))
            cls = type(converted)
            if not is_record(cls):  # As when a model was passed for a `dict`.
                if exact:
                    raise _other_class(shape, converted)
                return converted
        owner = annotation_of(annotation.member_for(cls))
        record = self._build_record(stored, shape, owner, exact or validates_itself(cls))
        return self._checked(record, shape)

    def _build_record(
        self, stored: Any, shape: dict[str, Any], owner: Annotation, exact: bool
    ) -> Any:
        """Make a draft of the record, and then correct the attributes that the shape lists.

        For example, a validator multiplies `cents` by 100, so the draft of a record that held 500
        holds 50000. The shape lists `cents`, which is set back to 500 without validation.
        """
        if "whole" in shape:  # The stored form does not validate, so the shape has every field.
            record = _from_fields(owner, self._corrections(stored, shape, owner, {}, exact))
        else:
            record = convert(owner, fresh(stored))
        for name, value in self._corrections(stored, shape, owner, state_of(record), exact).items():
            set_state(record, name, value)
        if "set" in shape and isinstance(record, BaseModel):
            known = {*type(record).model_fields, *(record.model_extra or ())}
            object.__setattr__(record, "__pydantic_fields_set__", known.intersection(shape["set"]))
        return record

    def _corrections(
        self,
        stored: Any,
        shape: dict[str, Any],
        owner: Annotation,
        state: Mapping[str, Any],
        exact: bool,
    ) -> dict[str, Any]:
        """The right value of each attribute that the shape lists."""
        values = {}
        for name, entry in shape.get("fields", {}).items():
            source = entry["value"] if "value" in entry else stored[name]
            values[name] = self.field(owner, state, name, source, entry.get("shape"), exact)
        return values

    def _checked(self, value: Any, shape: dict[str, Any]) -> Any:
        """In the trial, refuse a value whose class is not the one that the caller passed."""
        passed = self._passed[shape["class"]] if self._passed else type(value)
        if unparametrized(passed) is not unparametrized(type(value)):
            raise _other_class(shape, value)
        return value


def fresh(stored: Any) -> Any:
    """A copy of a stored value, since a validator may change its input."""
    if type(stored) is dict:
        return {key: fresh(item) for key, item in stored.items()}
    if type(stored) is list:
        return [fresh(item) for item in stored]
    return int(stored) if type(stored) is Int64 else stored  # The driver's class for a large int.


def convert(annotation: Annotation, value: Any) -> Any:
    try:
        return annotation.convert(value)
    except ValidationError as error:
        first = error.errors()[0]
    fault = BadValue(first["msg"])
    for place in reversed(first["loc"][1:]):
        fault.inside(place)
    raise fault


def single_value(cls: type[Any], stored: Any) -> Any:
    """An instance of a class that is stored as one plain value."""
    if issubclass(cls, Enum):
        members = cls.__members__.values()
        return next((one for one in members if _is_stored_as(one, stored)), None) or cls(stored)
    if issubclass(cls, date | time | timedelta):
        return annotation_of(cls).convert(stored)
    return cls(fresh(stored))


def _container_class(shape: dict[str, Any], annotation: Annotation) -> type | None:
    """The container's own class, or else its built-in base, if the annotation allows one."""
    if cls := annotation.find(shape["class"]):
        return cls
    builtin = CONTAINERS[shape["kind"]]
    return builtin if any(_admits(one, builtin) for one in annotation.classes) else None


def _from_fields(owner: Annotation, fields: dict[str, Any]) -> Any:
    """Make a record whose stored form does not validate, as when a serializer masked a field."""
    cls = owner.classes[0]
    known = {name: fields[name] for name in field_names(cls) if name in fields}
    if not validates_itself(cls):
        # Through `__init__`, which pydantic does not call, and where SQLAlchemy sets up its state.
        taken = {field.name for field in dataclasses.fields(cls) if field.init}
        with suppress(TypeError):  # It takes other arguments, or the class has changed.
            return cls(**{name: known[name] for name in taken & known.keys()})
    if not issubclass(cls, BaseModel):
        return convert(owner, known)
    with suppress(Exception):  # A validator may refuse what it has already changed once.
        return convert(owner, known)
    if missing := [n for n, f in cls.model_fields.items() if f.is_required() and n not in known]:
        raise BadValue("Field required").inside(missing[0])
    return cls.model_construct(**known)


def _refuse_a_guess(stored: Any, shape: dict[str, Any], annotation: Annotation) -> None:
    """Refuse a record whose class is not found, if pydantic might choose the wrong class."""
    fitting = 0
    for cls in annotation.classes:
        if class_name(cls) in shape.get("bases", ()):
            raise BadValue(
                f"its class {shape['class']} is not loaded here, or two classes have that name; "
                "import its module where the job is defined"
            )
        with suppress(BadValue):
            fitting += is_record(cls) and convert(annotation_of(cls), fresh(stored)) is not None
    if fitting > 1:
        raise BadValue(
            f"its class {shape['class']} is not among the annotation's classes, and several fit"
        )


def _admits(cls: type, builtin: type) -> bool:
    with suppress(TypeError):  # `issubclass` raises for a TypedDict or a protocol.
        return issubclass(builtin, cls)
    return False


def _is_stored_as(value: object, stored: object) -> bool:
    with suppress(BadValue):
        encoded = Encoder().value(value)
        return bool(encoded == stored) or as_bytes(encoded) == as_bytes(stored)
    return False


def _inside(place: object, make: Callable[[], Any]) -> Any:
    try:
        return make()
    except BadValue as fault:
        raise fault.inside(place) from None


def _short_name(shape: dict[str, Any]) -> str:
    return str(shape["class"].partition(":")[2].rpartition("<locals>.")[2])


def _other_class(shape: dict[str, Any], value: object) -> BadValue:
    return BadValue(
        f"its type is {_short_name(shape)}, and the annotation would turn it into "
        f"{type(value).__name__}; pass the annotated type, or add this one to the annotation"
    )
