"""The secrets that this process has decrypted, so that logs and errors can mask their values."""

import weakref
from urllib.parse import quote, quote_plus

from pydantic import SecretBytes, SecretStr

# A shorter value would be found in ordinary words.
_SHORTEST = 4

_alive: weakref.WeakValueDictionary[int, SecretStr | SecretBytes] = weakref.WeakValueDictionary()


def remember(secret: SecretStr | SecretBytes) -> None:
    """Mask its value for as long as somebody holds this object."""
    _alive[id(secret)] = secret


def mask_known(text: str, mask: str) -> str:
    """Replace each secret's value: as it is, as `repr` writes it, and as a URL holds it."""
    if not _alive:
        return text
    forms = set()
    for reference in _alive.valuerefs():  # A copy, so other threads may add secrets meanwhile.
        if (secret := reference()) and len(value := secret.get_secret_value()) >= _SHORTEST:
            plain = value if isinstance(value, str) else value.decode(errors="replace")
            written = repr(value).removeprefix("b")[1:-1]
            forms |= {plain, written, quote(value), quote(value, safe=""), quote_plus(value)}
    for form in sorted(forms, key=len, reverse=True):  # One secret may contain another.
        text = text.replace(form, mask)
    return text
