"""Turns users' values into what BSON stores faithfully, or says which one it cannot."""

import base64
import dataclasses
import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, DecimalException
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any
from uuid import UUID

import bson
from bson import Decimal128, ObjectId
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions, DatetimeConversion, TypeDecoder, TypeRegistry
from pydantic import AnyUrl, BaseModel
from pydantic_core import to_jsonable_python

from scheduler.errors import InvalidArguments

# With a job's runs these add up to less than MongoDB's 16 MB a document.
MAX_DATA = 8_000_000
MAX_RESULT = 4_000_000
MAX_CHECKPOINT = 1_000_000
MAX_META = 100_000
MAX_DEPTH = 50

_UNCHANGED = frozenset((str, int, float, bool, type(None), ObjectId))
_AS_TEXT = (date, time, timedelta, PurePath, AnyUrl)
_ADDRESSES = (IPv4Address, IPv4Network, IPv6Address, IPv6Network)


class _Decimals(TypeDecoder):
    bson_type = Decimal128

    def transform_bson(self, value: Decimal128) -> Decimal:
        return value.to_decimal()


BSON: CodecOptions[dict[str, Any]] = CodecOptions(
    tz_aware=True,
    uuid_representation=UuidRepresentation.STANDARD,
    type_registry=TypeRegistry([_Decimals()]),
    datetime_conversion=DatetimeConversion.DATETIME_CLAMP,
    unicode_decode_error_handler="replace",
)


class _Unstorable(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str] = []


def encode(value: object, label: str, limit: int) -> Any:
    """Return a storable copy of `value`, which errors call `label`, of at most `limit` bytes."""
    try:
        plain = _encode(value, 0)
    except _Unstorable as fault:
        where = label + "".join(reversed(fault.path[-8:]))
        raise InvalidArguments(f"Cannot store {where}: {fault.reason}.") from None
    if plain and (size := len(bson.encode({"": plain}, codec_options=BSON))) > limit:
        raise InvalidArguments(
            f"Cannot store {label}: it is too large, {size:,} bytes where the limit is {limit:,}. "
            "Keep it elsewhere and pass its id."
        )
    return plain


def as_read(plain: dict[str, Any]) -> dict[str, Any]:
    """What a reader gets back once an encoded document is stored."""
    if _UNCHANGED.issuperset(map(type, plain.values())):
        return plain.copy()
    return bson.decode(bson.encode(plain, codec_options=BSON), BSON)


def _encode(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _text(value)
    if kind is int:
        if not -(2**63) <= value < 2**63:
            raise _Unstorable("the integer does not fit in 64 bits; pass it as text")
        return value
    if value is None or kind in (bool, float, bytes, ObjectId, UUID, Decimal128):
        return value
    if depth >= MAX_DEPTH:
        raise _Unstorable(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
    if kind is dict or isinstance(value, Mapping):
        return _document(value, depth + 1)
    if isinstance(value, list | tuple | set | frozenset):
        return _array(value, depth + 1)
    if isinstance(value, datetime):
        return _instant(value)
    if isinstance(value, Decimal):
        try:
            return Decimal128(value)
        except DecimalException:
            raise _Unstorable("the decimal has more than 34 digits; pass it as text") from None
    return _encode(_simplify(value), depth + 1)


def _document(value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    document = {}
    for key, item in value.items():
        try:
            if not isinstance(key, str):
                raise _Unstorable(f"keys must be text, not {type(key).__name__}")
            if "\0" in key or key == "$ref":  # The driver reads `$ref` back as a DBRef.
                raise _Unstorable("MongoDB does not keep this key as it is; rename it")
            if type(key) is not str or not key.isascii():
                key = _text(str.__str__(key))
            document[key] = _encode(item, depth)
        except _Unstorable as fault:
            fault.path.append(f".{key}" if str(key).isidentifier() else f"[{key!a:.80}]")
            raise
    return document


def _array(value: Any, depth: int) -> list[Any]:
    items: list[Any] = []
    try:
        for item in value:
            items.append(_encode(item, depth))
    except _Unstorable as fault:
        fault.path.append(f"[{len(items)}]")
        raise
    return items


def _text(value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise _Unstorable("the text is not valid Unicode; pass it as bytes") from None
    return value


def _instant(value: datetime) -> datetime:
    if value.utcoffset() is None:
        raise _Unstorable("the datetime has no time zone; add one, as in .replace(tzinfo=UTC)")
    try:
        return value.astimezone(UTC).replace(microsecond=value.microsecond // 1000 * 1000)
    except OverflowError:
        raise _Unstorable("the datetime is outside the years 1 to 9999 in UTC") from None


def _simplify(value: Any) -> Any:
    """One step towards a plain value, which pydantic undoes from the handler's annotation."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, BaseModel):
        _refuse_excluded(value)
        return value.model_dump(round_trip=True, by_alias=False)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    if isinstance(value, _AS_TEXT + _ADDRESSES):
        return to_jsonable_python(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UUID):
        return UUID(int=value.int)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    raise _Unstorable(
        f"its type is {type(value).__name__}; pass its id, plain values, a dataclass or a "
        "pydantic model"
    )


def _refuse_excluded(value: object) -> None:
    """A dump leaves such fields out, and the handler would get their defaults."""
    if isinstance(value, BaseModel):
        for name in value.model_fields_set & type(value).model_fields.keys():
            if type(value).model_fields[name].exclude:
                raise _Unstorable(f"its field {name} is set, but has exclude=True")
            _refuse_excluded(getattr(value, name))
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_excluded(item)


def to_json(value: Any) -> Any:
    """A stored value in the types of strict JSON."""
    match value:
        case None | bool() | int():
            return value
        case float() if math.isfinite(value):
            return value
        case Mapping():
            return {key: to_json(item) for key, item in value.items()}
        case list() | tuple():
            return [to_json(item) for item in value]
        case datetime():
            return value.isoformat()
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)
