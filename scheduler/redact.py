"""Keeps the passwords in URLs out of logs and stored errors."""

import re

_MASK = "***"

# From "://" to the next space or URL, so that each character is read once.
_URL_TAIL = re.compile(r"://(?:(?!://)\S)++")
_SECRET_OPTION = re.compile(
    r"([?&;]\w*(?:password|passwd|pwd)=|AWS_SESSION_TOKEN(?::|%3A))[^&]+", re.IGNORECASE
)
_PORT_AND_PATH = re.compile(r"\d{1,5}[/?]")


def redact(text: str) -> str:
    """Mask the password of every URL in a text, also one that is not properly escaped."""
    return _URL_TAIL.sub(_mask, text) if "://" in text else text


def _mask(url: re.Match[str]) -> str:
    tail = _SECRET_OPTION.sub(rf"\1{_MASK}", url[0].removeprefix("://"))
    credentials, _, address = tail.rpartition("@")
    user, _, password = credentials.partition(":")
    # In "https://host:8443/users/@ada" the colon starts a port. Elsewhere, doubt means masking.
    on_the_web = url.string.endswith(("http", "https"), 0, url.start())
    if not password or "/" in user or (on_the_web and _PORT_AND_PATH.match(password)):
        return f"://{tail}"
    return f"://{user}:{_MASK}@{address}"
