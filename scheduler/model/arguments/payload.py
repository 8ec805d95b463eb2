"""A job's arguments as they are stored: `data`, and the shapes beside it."""

import hashlib
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import bson
from bson.errors import BSONError
from pydantic import SecretBytes

from scheduler.errors import InvalidArguments
from scheduler.model.arguments.describe import Describer, corrects
from scheduler.model.arguments.rebuild import Shape
from scheduler.model.arguments.records import is_record, state_of
from scheduler.model.codec import BSON, MAX_DATA, BadValue, Encoder, as_bytes, as_read, check_size
from scheduler.model.encryption import Encrypted, Keyring

FORMAT = 4
"""The newest format of a job that this version can run. See docs/internals/storage.md."""

# Shapes repeat themselves, so they may be much larger than the data before they are compressed.
_MAX_SHAPE = 20 * MAX_DATA


class Payload(NamedTuple):
    """A job's arguments, ready to be stored."""

    data: dict[str, Any]
    shapes: dict[str, bytes | Encrypted] | None = None
    format: int = 1
    """The oldest format whose workers give the handler the right values."""


def encode_data(data: object, encoder: Encoder | None = None) -> dict[str, Any]:
    """The stored form of a job's `data`."""
    stored = {} if data is None else (encoder or Encoder()).encode(data, "data", MAX_DATA)
    if not isinstance(stored, dict):
        raise InvalidArguments(
            f"A job's data is a dict of its arguments by name, not a {type(data).__name__}."
        )
    return stored


def encode_arguments(data: Any, encoder: Encoder) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The caller's values by name, and their stored form.

    `data` may also be one model or dataclass that has the arguments as its fields.
    """
    stored = encode_data(data, encoder)
    if type(data) is dict or isinstance(data, Mapping):
        return data, stored
    fields = state_of(data) if is_record(type(data)) else {}
    passed = {key: fields.get(key, value) for key, value in stored.items()}
    return passed, encode_data(passed, encoder)


def pack_by_name(keyring: Keyring, data: object, nonce: bytes | None = None) -> Payload:
    """Encode data for a handler that is not known here. It stores every shape, to be safe."""
    encoder = Encoder(keyring, nonce)
    passed, stored = encode_arguments(data, encoder)
    if encoder.all_plain:
        return Payload(stored)
    describer = Describer(encoder, keyring)
    read = describer.read_back(stored)
    shapes = {key: describe(describer, key, passed[key], read[key]) for key in stored}
    return assemble(encoder, stored, shapes, any(map(corrects, shapes.values())))


def describe(describer: Describer, key: str, value: object, stored: object) -> Shape:
    try:
        return describer.shape(value, stored)
    except BadValue as fault:
        where = fault.inside(key).path("data")
        raise InvalidArguments(f"Cannot store {where}: {fault.reason}.") from None


def assemble(
    encoder: Encoder, data: dict[str, Any], shapes: Mapping[str, Shape], needs_shapes: bool
) -> Payload:
    """Make the payload. Each shape is compressed together with a digest of its argument."""
    read = as_read(data)
    packed: dict[str, Any] = {
        key: zlib.compress(as_bytes({"of": _digest(read[key]), "shape": shape}))
        for key, shape in shapes.items()
        if shape
    }
    if encoder.has_secrets:
        # A shape may hold an attribute that was made from a secret, such as a request header.
        packed = {key: encoder.value(SecretBytes(one)) for key, one in packed.items()}
    if packed:
        check_size([data, packed], "data", MAX_DATA)
    return Payload(data, packed or None, 2 if needs_shapes or encoder.has_secrets else 1)


def read_shape(keyring: Keyring, key: str, packed: Any, value: object) -> Shape:
    """The shape of an argument, unless its value has been changed since, as by middleware."""
    if isinstance(packed, Encrypted):
        packed = keyring.decrypt_all(packed, []).get_secret_value()
    try:
        unpacked = zlib.decompressobj().decompress(packed, _MAX_SHAPE)
        entry = bson.decode(unpacked, BSON)[""]
        shape: Shape = entry["shape"]
        return shape if entry["of"] == _digest(value) else None
    except (zlib.error, BSONError, LookupError, TypeError):
        raise InvalidArguments(f"The job's document is damaged in shapes.{key}.") from None


def _digest(value: object) -> bytes | None:
    try:
        return hashlib.blake2b(as_bytes(value), digest_size=8).digest()
    except (BSONError, OverflowError, ValueError):  # Middleware has put another object there.
        return None
