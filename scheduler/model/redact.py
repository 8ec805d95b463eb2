"""Keeps passwords, keys and tokens out of logs and stored errors.

The text may be megabytes long and come from anyone, so every pattern here takes linear time.
"""

import re
import weakref
from urllib.parse import quote, quote_plus

from pydantic import SecretBytes, SecretStr

# A shorter secret is not masked, because it would match parts of ordinary words.
_SHORTEST_SECRET = 4

_known_secrets: weakref.WeakValueDictionary[int, SecretStr | SecretBytes] = (
    weakref.WeakValueDictionary()
)
"""The secrets that this process has decrypted and still uses."""


_MASK = "***"

# From "://" to the next space or URL, so that each character is read once.
_URL_TAIL = re.compile(r"://(?:(?!://)\S)++")
_SECRET_OPTION = re.compile(
    r"([?&;]\w*(?:password|passwd|pwd)=|AWS_SESSION_TOKEN(?::|%3A))[^&]+", re.IGNORECASE
)
_PORT_AND_PATH = re.compile(r"\d{1,5}[/?]")

# How the name of a secret ends, as in "access_token", "clientSecret" and "X-Amz-Signature".
_SECRET_NAME = r"""(?:
    token | secret | pass(?:word|wd|phrase) | pwd | signature | credentials? | cookie
    | authorization
    | (?:api|access|account|app|auth|license|private|secret|subscription)[-_]?keys?
)"""
_SCHEME = r"(?:(?:basic|bearer|token|bot|apikey)\ )"
_QUOTE = r"""\\?["']"""
_WORD = r"""(?: [^&\s"'\\] | ["'](?=\w) | \\(?!["']) )++"""
# Each branch is what stands before a secret, in a group, and then the secret.
_LABELLED_SECRET = re.compile(
    rf"""
    # 'api_key': 'abc', password="a b"
      ( {_SECRET_NAME} (?:{_QUOTE})? \ ?[=:]\ ? \[?b? (?P<quote>{_QUOTE}) )
      (?: (?!(?P=quote)) \\?. )++
    # access_token=abc, and names that are a secret's only in a query: ?key=abc
    | ( (?: {_SECRET_NAME} | [?&](?:key|sig|auth|jwt|pass) ) (?:=|%3D) {_SCHEME}? )
      (?![=\[]|b?{_QUOTE}) {_WORD}
    # Authorization: Basic abc
    | ( authorization:\ ?{_SCHEME} ) {_WORD}
    # Bearer abc, but not "Bearer token is missing" or the challenge 'Bearer realm="api"'
    | ( \bbearer(?:\ +|%20) )
      (?! (?:tokens?|auth|authentication|scheme|header|realm|error|of) \b(?![-.]\w) ) {_WORD}
    # X-Api-Key: abc123, but not "Invalid token: expired" or "api_key: Field required"
    | ( {_SECRET_NAME}:\  ) (?= [^\s"']{{0,40}}[0-9] | [-\w]{{20}} ) (?=\S{{6}}) {_WORD}
    """,
    re.IGNORECASE | re.VERBOSE,
)


def redact(text: str) -> str:
    """Mask URLs' passwords, values that are labelled as secrets, and jobs' own secrets."""
    text = _mask_known(text)
    if "://" in text:
        text = _URL_TAIL.sub(_mask_url, text)
    # For most log lines this test is enough, and it is many times faster than the pattern.
    if not ("=" in text or ":" in text or "%" in text or "bearer" in text.lower()):
        return text
    return _LABELLED_SECRET.sub(_mask_labelled, text)


def remember(secret: SecretStr | SecretBytes) -> None:
    """Mask this secret's value for as long as the object exists."""
    _known_secrets[id(secret)] = secret


def _mask_known(text: str) -> str:
    """Replace each secret's value: as it is, as `repr` writes it, and as a URL holds it."""
    if not _known_secrets:
        return text
    forms = set()
    # A copy, so other threads may add secrets meanwhile.
    for reference in _known_secrets.valuerefs():
        if (secret := reference()) and len(value := secret.get_secret_value()) >= _SHORTEST_SECRET:
            plain = value if isinstance(value, str) else value.decode(errors="replace")
            written = repr(value).removeprefix("b")[1:-1]
            forms |= {plain, written, quote(value), quote(value, safe=""), quote_plus(value)}
    for form in sorted(forms, key=len, reverse=True):  # One secret may contain another.
        text = text.replace(form, _MASK)
    return text


def _mask_labelled(secret: re.Match[str]) -> str:
    label = next(filter(None, secret.groups()))
    return label + _MASK


def _mask_url(url: re.Match[str]) -> str:
    tail = _SECRET_OPTION.sub(rf"\1{_MASK}", url[0].removeprefix("://"))
    credentials, _, address = tail.rpartition("@")
    user, _, password = credentials.partition(":")
    # In "https://host:8443/users/@ada" the colon starts a port. In other schemes, mask to be safe.
    on_the_web = url.string.endswith(("http", "https"), 0, url.start())
    if not password or "/" in user or (on_the_web and _PORT_AND_PATH.match(password)):
        return f"://{tail}"
    return f"://{user}:{_MASK}@{address}"
