"""Makes a value again from its stored form and its shape."""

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
    """`passed` has the classes of the caller's values by name, and is given only at the call.

    Then each class must be found again exactly. A worker is more tolerant, because a class may have
    been renamed since, or a caller that adds jobs by name may have classes of its own.
    """

    def __init__(self, passed: Mapping[str, type] | None = None) -> None:
        self._passed = passed

    def value(self, stored: Any, shape: Shape, annotation: Annotation, exact: bool = False) -> Any:
        """A plain value becomes the annotated type, unless it is `exact`, as a model's field is."""
        if shape is None:
            return fresh(stored) if exact else convert(annotation, fresh(stored))
        if not exact and annotation.after_validators:  # pydantic runs them only for a plain value.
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
        """The value for one attribute of a record, whose draft has this `state`."""
        annotation = owner.value(name)
        if name not in field_names(owner.classes[0]):
            exact = True
            if annotation.hint is Any and name in state:  # It is of the class that it starts with.
                annotation = annotation_of(type(state[name]) | Any)
        return _inside(name, lambda: self.value(stored, shape, annotation, exact))

    def _single(
        self, stored: Any, shape: dict[str, Any], annotation: Annotation, exact: bool
    ) -> Any:
        if "lossy" not in shape and (cls := annotation.find(shape["class"])):
            with suppress(ValueError, TypeError):  # pydantic may know a way, or else says why not.
                return self._checked(single_value(cls, stored), shape)
        if annotation.takes_anything:
            return fresh(stored)
        value = convert(annotation, fresh(stored))
        if class_name(type(value)) == shape["class"]:
            if "lossy" in shape:
                raise BadValue(f"this {_short(shape)} cannot be stored without changing it")
        elif isinstance(value, UUID | ObjectId) and value == stored:
            return (
                value  # A driver's subclass of an id becomes the annotated class, also in a model.
            )
        elif exact or not _is_stored_as(value, stored):
            raise _other_class(shape, value)
        return self._checked(value, shape) if isinstance(value, Enum) else value

    def _container(
        self, stored: Any, shape: dict[str, Any], annotation: Annotation, exact: bool
    ) -> Any:
        builtin = CONTAINERS[shape["kind"]]
        cls = annotation.find(shape["class"])
        if cls is None and any(_admits(one, builtin) for one in annotation.classes):
            cls = builtin
        if cls is None and annotation.takes_anything:
            return fresh(stored)
        if cls is None and exact:
            cls = builtin
        if cls is None or cls is defaultdict:  # Only pydantic can tell a defaultdict's factory.
            # Plain items are left to pydantic here, since the container may become a record.
            value = convert(annotation, self._items(stored, shape, annotation, True, exact))
            cls = type(value)
            if "items" not in shape or cls not in CONTAINERS.values():
                return value
        items = self._items(stored, shape, annotation, exact, exact)
        return cls(*items) if hasattr(cls, "_fields") else cls(items)

    def _items(
        self,
        stored: Any,
        shape: dict[str, Any],
        annotation: Annotation,
        keep_plain: bool,
        exact: bool,
    ) -> Any:
        def rebuilt(place: object, item: Any, own: Shape, inner: Annotation) -> Any:
            is_exact = exact or (keep_plain and own is None)
            return _inside(place, lambda: self.value(item, own, inner, is_exact))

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
        cls = annotation.find(shape["class"], shape.get("bases", ()))
        if cls is None and annotation.takes_anything:
            return fresh(stored)
        if cls is None:
            _refuse_a_guess(stored, shape, annotation)
            value = convert(annotation, fresh(stored))
            if not is_record(cls := type(value)):
                if exact:
                    raise _other_class(shape, value)
                return value
        owner, exact = annotation_of(annotation.member_for(cls)), exact or validates_itself(cls)

        def corrections(state: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: self.field(owner, state, name, source, entry.get("shape"), exact)
                for name, entry in shape.get("fields", {}).items()
                for source in [entry["value"] if "value" in entry else stored[name]]
            }

        record = (
            _from_fields(owner, corrections({}))
            if "whole" in shape
            else convert(owner, fresh(stored))
        )
        for name, value in corrections(state_of(record)).items():
            set_state(record, name, value)
        if "set" in shape and isinstance(record, BaseModel):
            known = {*type(record).model_fields, *(record.model_extra or ())}
            object.__setattr__(record, "__pydantic_fields_set__", known.intersection(shape["set"]))
        return self._checked(record, shape)

    def _checked(self, value: Any, shape: dict[str, Any]) -> Any:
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


def _from_fields(owner: Annotation, fields: dict[str, Any]) -> Any:
    """A record that validation cannot make from its stored form, as when that holds a mask."""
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
    """A record whose class is not found may become another class, if only one can be meant."""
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
        raise BadValue(f"its class {shape['class']} is not among the annotation's classes")


def _admits(cls: type, builtin: type) -> bool:
    with suppress(TypeError):  # A TypedDict or a protocol cannot be asked.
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


def _short(shape: dict[str, Any]) -> str:
    return str(shape["class"].partition(":")[2].rpartition("<locals>.")[2])


def _other_class(shape: dict[str, Any], value: object) -> BadValue:
    return BadValue(
        f"its type is {_short(shape)}, and the annotation would turn it into "
        f"{type(value).__name__}; pass the annotated type, or add this one to the annotation"
    )
