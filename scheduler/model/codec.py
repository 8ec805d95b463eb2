"""Turns users' values into their stored form, or says which value cannot be stored."""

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
from bson import Binary, DatetimeMS, DBRef, Decimal128, MaxKey, MinKey, ObjectId, Regex, Timestamp
from bson.binary import USER_DEFINED_SUBTYPE, UuidRepresentation
from bson.codec_options import CodecOptions, DatetimeConversion, TypeCodec, TypeRegistry
from bson.errors import BSONError
from pydantic import AnyUrl, BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from scheduler.errors import InvalidArguments
from scheduler.model.encryption import PREFIX, Encrypted, Keyring, Secret, new_nonce

# Together with a job's runs, these stay below MongoDB's limit of 16 MB for a document.
MAX_DATA = 8_000_000
MAX_RESULT = 4_000_000
MAX_CHECKPOINT = 1_000_000
MAX_META = 100_000
MAX_DEPTH = 50

_UNCHANGED = frozenset((str, int, float, bool, type(None), ObjectId))
_AS_ITSELF = frozenset((bool, float, bytes, type(None), ObjectId, UUID, Timestamp, MinKey, MaxKey))
_AS_TEXT = (date, time, timedelta, AnyUrl)
_ADDRESSES = (IPv4Address, IPv4Network, IPv6Address, IPv6Network)
_DJANGO = {
    "django.db.models.base.Model": (
        "it is an instance of the model {}, which may change before the job runs; pass its pk"
    ),
    "django.db.models.query.QuerySet": (
        'it is a {}; for each row pass its pk, as in list(rows.values_list("pk", flat=True))'
    ),
}

PLAIN = _AS_ITSELF | {str, int, Decimal, datetime, Regex, DBRef}
"""The classes of single values that are read back as the same class."""


class _Decimals(TypeCodec):
    python_type, bson_type = Decimal, Decimal128

    def transform_python(self, value: Decimal) -> Decimal128:
        return Decimal128(value)

    def transform_bson(self, value: Decimal128) -> Decimal:
        return value.to_decimal()


class _Secrets(TypeCodec):
    python_type, bson_type = Encrypted, Binary

    def transform_python(self, value: Encrypted) -> Binary:
        return Binary(value.payload, USER_DEFINED_SUBTYPE)

    def transform_bson(self, value: Binary) -> Binary | Encrypted:
        is_secret = value.subtype == USER_DEFINED_SUBTYPE and value.startswith(PREFIX)
        return Encrypted(bytes(value)) if is_secret else value


BSON: CodecOptions[dict[str, Any]] = CodecOptions(
    tz_aware=True,
    uuid_representation=UuidRepresentation.STANDARD,
    type_registry=TypeRegistry([_Decimals(), _Secrets()]),
    datetime_conversion=DatetimeConversion.DATETIME_CLAMP,
    unicode_decode_error_handler="replace",
)


class BadValue(Exception):
    """A nested value cannot be stored or restored. Each outer level adds its key to the path."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self._steps: list[str] = []

    def inside(self, place: object) -> "BadValue":
        """Note the key or index under which the value was found."""
        is_name = isinstance(place, str) and place.isidentifier()
        self._steps.append(f".{place}" if is_name else f"[{place!a:.80}]")
        return self

    def path(self, label: str) -> str:
        return label + "".join(reversed(self._steps[-8:]))


class Encoder:
    """Encodes the values of one job, and records what kinds it saw. Secrets need a `keyring`."""

    __slots__ = ("_keyring", "_nonce", "all_plain", "has_secrets")

    def __init__(self, keyring: Keyring | None = None, nonce: bytes | None = None) -> None:
        self._keyring = keyring
        self._nonce = nonce
        self.all_plain = True
        """Whether each value so far was a `dict`, a `list` or of a class in `PLAIN`."""
        self.has_secrets = False

    def encode(self, value: object, label: str, limit: int) -> Any:
        """The stored form of `value`, which errors call `label`, of at most `limit` bytes."""
        try:
            stored = self.value(value)
        except BadValue as fault:
            raise InvalidArguments(f"Cannot store {fault.path(label)}: {fault.reason}.") from None
        if stored:
            check_size(stored, label, limit)
        return stored

    def value(self, value: Any, depth: int = 0, in_model: bool = False) -> Any:
        """The stored form of `value`. Raises `BadValue` if it has none."""
        kind = type(value)
        if kind is str:
            return value if value.isascii() else _text(value)
        if kind is int:
            if not -(2**63) <= value < 2**63:
                raise BadValue("the integer does not fit in 64 bits; pass it as text")
            return value
        if kind in _AS_ITSELF:
            return value
        if depth >= MAX_DEPTH:
            raise BadValue(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
        if kind is dict:
            return self._document(value, depth + 1, in_model)
        if kind is list:
            return self._array(value, depth + 1, in_model)
        if isinstance(value, datetime):
            # Beanie and ODMantic models hold naive datetimes. As text they stay as they are.
            as_text = in_model and value.utcoffset() is None
            return value.isoformat() if as_text else _in_utc(value)
        self.all_plain &= kind in PLAIN
        return self._other(value, depth, in_model)

    def _other(self, value: Any, depth: int, in_model: bool) -> Any:
        if isinstance(value, Mapping):
            return self._document(value, depth + 1, in_model)
        if isinstance(value, list | tuple | set | frozenset):
            return self._array(value, depth + 1, in_model)
        if isinstance(value, Decimal):
            try:
                return Decimal128(value)
            except DecimalException:
                raise BadValue("the decimal has more than 34 digits; pass it as text") from None
        if isinstance(value, Binary | Decimal128 | Regex | DBRef):
            return _native(value)
        if isinstance(value, Secret | Encrypted):
            return self._secret(value)
        if isinstance(value, BaseModel):
            return self.value(_dump(value), depth + 1, in_model=True)
        return self.value(_simplify(value), depth + 1, in_model)

    def _document(self, value: Mapping[Any, Any], depth: int, in_model: bool) -> dict[str, Any]:
        document = {}
        for key, item in value.items():
            try:
                if not isinstance(key, str):
                    raise BadValue(f"keys must be text, not {type(key).__name__}")
                if "\0" in key or key == "$ref":  # The driver reads `$ref` back as a DBRef.
                    raise BadValue("MongoDB does not keep this key as it is; rename it")
                if type(key) is not str or not key.isascii():
                    self.all_plain &= type(key) is str
                    key = _text(str.__str__(key))
                document[key] = self.value(item, depth, in_model)
            except BadValue as fault:
                raise fault.inside(key) from None
        return document

    def _array(self, value: Any, depth: int, in_model: bool) -> list[Any]:
        items: list[Any] = []
        try:
            for item in value:
                items.append(self.value(item, depth, in_model))
        except BadValue as fault:
            raise fault.inside(len(items)) from None
        return items

    def _secret(self, secret: Secret | Encrypted) -> Encrypted:
        if self._keyring is None:
            raise BadValue("it is a secret, which only a job's arguments or result can hold")
        self.has_secrets = True
        if isinstance(secret, Encrypted):
            return secret
        if not self._keyring.keys:
            raise BadValue(
                f"its type is {type(secret).__name__}, and there is no key to encrypt it with; "
                "set the setting secret_keys"
            )
        self._nonce = self._nonce or new_nonce()
        try:
            return self._keyring.encrypt(secret, self._nonce)
        except UnicodeEncodeError:  # Its message would quote a part of the secret.
            raise BadValue("the secret is not valid Unicode; pass it as SecretBytes") from None


def encode(value: object, label: str, limit: int, keyring: Keyring | None = None) -> Any:
    """The stored form of `value`, which errors call `label`, of at most `limit` bytes."""
    return Encoder(keyring).encode(value, label, limit)


def as_bytes(stored: object) -> bytes:
    """Bytes for an exact comparison. With `==`, 1 equals True and NaN does not equal NaN."""
    return bson.encode({"": stored}, codec_options=BSON)


def check_size(stored: object, label: str, limit: int) -> None:
    if (size := len(as_bytes(stored))) > limit:
        raise InvalidArguments(
            f"Cannot store {label}: it is too large, {size:,} bytes where the limit is {limit:,}. "
            "Keep it elsewhere and pass its id."
        )


def as_read(plain: dict[str, Any]) -> dict[str, Any]:
    """What a reader gets back once an encoded document is stored."""
    if _UNCHANGED.issuperset(map(type, plain.values())):
        return plain.copy()
    return bson.decode(bson.encode(plain, codec_options=BSON), BSON)


def is_dataclass(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def holds_secret(value: Any, depth: int = 0) -> bool:
    """Whether there is a secret anywhere in a value."""
    if type(value) in _UNCHANGED or depth >= MAX_DEPTH:
        return False
    if isinstance(value, BaseModel):
        value = dict(BaseModel.__iter__(value))
    elif is_dataclass(value):
        value = _init_fields(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return any(holds_secret(item, depth + 1) for item in value)
    return isinstance(value, Secret | Encrypted)


def _text(value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise BadValue("the text is not valid Unicode; pass it as bytes") from None
    return value


def _in_utc(value: datetime) -> datetime:
    if value.utcoffset() is None:
        raise BadValue("the datetime has no time zone; add one, as in .replace(tzinfo=UTC)")
    try:
        return value.astimezone(UTC).replace(microsecond=value.microsecond // 1000 * 1000)
    except OverflowError:
        raise BadValue("the datetime is outside the years 1 to 9999 in UTC") from None


def _native(value: object) -> Any:
    """One of bson's own values, as it is read back."""
    try:
        return as_read({"": value})[""]
    except (BSONError, ValueError, OverflowError) as error:
        raise BadValue(f"MongoDB cannot store this {type(value).__name__}: {error}") from None


def _dump(model: BaseModel) -> Any:
    try:
        dump = model.model_dump(round_trip=True, by_alias=False)
    except (PydanticSerializationError, ValueError) as error:
        raise BadValue(f"pydantic cannot dump it: {error}") from None
    fields = dict(BaseModel.__iter__(model))
    secrets = {name: value for name, value in fields.items() if holds_secret(value)}
    if not secrets:
        return dump
    # A serializer may have written a secret as text, so such fields are stored without it.
    if model.__pydantic_root_model__:
        return fields["root"]
    if model.__pydantic_decorators__.model_serializers:
        return fields
    return dump | {name: value for name, value in secrets.items() if name in dump}


def _init_fields(value: Any) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}


def _simplify(value: Any) -> Any:
    """Convert a value one step towards a plain value. The encoder then looks at it again."""
    if isinstance(value, Enum):
        return value.value
    if is_dataclass(value):
        return _init_fields(value)
    if isinstance(value, _AS_TEXT + _ADDRESSES):
        return to_jsonable_python(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UUID):
        return UUID(int=value.int)
    if isinstance(value, ObjectId):
        return ObjectId(value.binary)
    if isinstance(value, DatetimeMS):
        return value.as_datetime(BSON)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if type(value).__module__ == "beanie.odm.fields" and hasattr(value, "document_class"):
        # A `Link` is made again from its DBRef, and a `BackLink` from any text.
        return getattr(value, "ref", "BackLink")
    # By name, so that Django need not be imported. `__class__` sees through `request.user`.
    for base in value.__class__.__mro__:
        if fix := _DJANGO.get(f"{base.__module__}.{base.__name__}"):
            raise BadValue(fix.format(value.__class__.__name__))
    raise BadValue(
        f"its type is {type(value).__name__}; pass its id, plain values, a dataclass or a "
        "pydantic model"
    )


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
