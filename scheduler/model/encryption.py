"""Encrypts `SecretStr` and `SecretBytes` values with the setting `secret_keys`.

The cipher is AES-SIV. With the same nonce it gives the same bytes for the same secret, which is
how declaring a schedule again changes nothing. A one-off job gets a random nonce, so its document
does not show that it has the same secret as another job.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import is_
from typing import TYPE_CHECKING, Any

from pydantic import SecretBytes, SecretStr

from scheduler.errors import InvalidArguments, InvalidSettings
from scheduler.model.redact import remember

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

Secret = SecretStr | SecretBytes

MASK = "**********"
PREFIX = b"secret1:"
"""Begins each encrypted value. A nonce and the ciphertext follow."""
_NONCE_SIZE = 16
_TEXT, _BYTES = b"t", b"b"


class Encrypted:
    """A secret as a job stores it. It prints as a mask, and can be passed to another job."""

    __slots__ = ("payload",)

    def __init__(self, payload: bytes) -> None:
        self.payload = payload

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encrypted) and other.payload == self.payload

    def __hash__(self) -> int:
        return hash(self.payload)

    def __repr__(self) -> str:
        return MASK


def unmask(given: Any, stored: Any) -> Any:
    """`given`, with the stored secret in each place where it has the mask that a form showed.

    It returns `given` itself if there is no such place.
    """
    if isinstance(stored, Encrypted):
        return stored if isinstance(given, str) and given == MASK else given
    if isinstance(given, Mapping) and isinstance(stored, dict):
        mapping = {key: unmask(item, stored.get(key)) for key, item in given.items()}
        return given if all(map(is_, mapping.values(), given.values())) else mapping
    if isinstance(given, list) and isinstance(stored, list):
        items = [*map(unmask, given, stored), *given[len(stored) :]]
        return given if all(map(is_, items, given)) else items
    return given


def new_nonce(identity: str | None = None) -> bytes:
    """A random nonce, or always the same one for the same `identity`."""
    if identity is None:
        return os.urandom(_NONCE_SIZE)
    return hashlib.blake2b(identity.encode(), digest_size=_NONCE_SIZE).digest()


@dataclass(slots=True, eq=False)
class Keyring:
    """The first key encrypts, and all keys decrypt."""

    keys: Sequence[SecretStr] = ()

    def encrypt(self, secret: Secret, nonce: bytes) -> Encrypted:
        value = secret.get_secret_value()
        clear = _BYTES + value if isinstance(value, bytes) else _TEXT + value.encode()
        if clear[1:] == MASK.encode():
            raise InvalidArguments(
                f"{MASK} is the mask that is shown in place of a secret. Pass the secret itself."
            )
        return Encrypted(PREFIX + nonce + _cipher(self.keys[0]).encrypt(clear, [nonce]))

    def decrypt_all(self, stored: Any, found: list[Secret]) -> Any:
        """A copy of a stored value with its secrets decrypted. They are also added to `found`."""
        if type(stored) is dict:
            return {key: self.decrypt_all(item, found) for key, item in stored.items()}
        if type(stored) is list:
            return [self.decrypt_all(item, found) for item in stored]
        if type(stored) is not Encrypted:
            return stored
        found.append(secret := self._decrypt(stored))
        remember(secret)
        return secret

    def _decrypt(self, stored: Encrypted) -> Secret:
        ciphers = [_cipher(key) for key in self.keys]
        if not ciphers:
            raise InvalidSettings(
                "The job holds a secret, and the setting secret_keys is not set here. "
                "Set it to the keys that the job was stored with."
            )
        from cryptography.exceptions import InvalidTag

        body = stored.payload.removeprefix(PREFIX)
        for cipher in ciphers:
            with suppress(InvalidTag):
                clear = cipher.decrypt(body[_NONCE_SIZE:], [body[:_NONCE_SIZE]])
                is_text = clear.startswith(_TEXT)
                return SecretStr(clear[1:].decode()) if is_text else SecretBytes(clear[1:])
        raise InvalidSettings(
            "The job holds a secret that none of the keys in the setting secret_keys decrypts. "
            "Add the key that the job was stored with."
        )


def _cipher(key: SecretStr) -> "AESSIV":
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV
    except ModuleNotFoundError:
        raise InvalidSettings(
            'Secrets need the "secrets" extra. In a clone, install it with: '
            'pip install ".[secrets]"'
        ) from None
    return AESSIV(hashlib.sha512(key.get_secret_value().encode()).digest())
