"""Who may ask, under which host names, and whether they may change anything."""

import hmac
import ipaddress
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal
from urllib.parse import urlsplit

from fastapi import Request
from pydantic import SecretStr

from scheduler.errors import InvalidArguments, InvalidSettings
from scheduler.model.checks import check_flag

Check = Callable[[Request], bool | Awaitable[bool]]
Auth = Literal["token", "none"] | Check

MIN_TOKEN = 16
COOKIE = "scheduler_session"
SESSION_SECONDS = 12 * 3600
_MAKE_TOKEN = "Set SCHEDULER_DASHBOARD_TOKEN to the output of: openssl rand -hex 24"


class Token:
    """The shared secret, and the sessions that it signs, so that no browser stores it."""

    def __init__(self, secret: SecretStr | None) -> None:
        text = secret.get_secret_value().strip() if secret else ""
        if len(text) < MIN_TOKEN or not (text.isascii() and text.isprintable()):
            raise InvalidSettings(
                f"dashboard_token must be at least {MIN_TOKEN} ASCII characters. {_MAKE_TOKEN}"
            )
        self._secret = text.encode()

    def matches(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(), self._secret)

    def new_session(self) -> str:
        return self._signed(str(int(time.time()) + SESSION_SECONDS))

    def admits(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.matches(given)
        session = request.cookies.get(COOKIE, "")
        expiry = session.partition(".")[0]
        genuine = hmac.compare_digest(session.encode(), self._signed(expiry).encode())
        return genuine and time.time() < int(expiry)

    def _signed(self, expiry: str) -> str:
        return f"{expiry}.{hmac.digest(self._secret, expiry.encode(), 'sha256').hex()}"


@dataclass(frozen=True)
class Access:
    token: Token | None
    check: Check | None
    read_only: bool
    hosts: tuple[str, ...]

    def knows_host(self, header: str) -> bool:
        """Another site can point its own name at us, but neither an address nor localhost."""
        try:
            host = urlsplit(f"//{header}").hostname or ""
            known = ("localhost", *self.hosts)
            return any(fnmatchcase(host, one) for one in known) or bool(ipaddress.ip_address(host))
        except ValueError:
            return False


def read_access(
    auth: Auth | None, secret: SecretStr | None, read_only: bool, hosts: Iterable[str]
) -> Access:
    if not callable(auth) and auth not in ("token", "none"):
        # The value is left out: it may be the token itself.
        raise InvalidArguments(
            'Say who may use the dashboard: auth="token" for the dashboard_token setting, '
            'auth=a function of the request that returns True, or auth="none" for everyone.'
        )
    names = tuple(host.lower() for host in ([hosts] if isinstance(hosts, str) else hosts))
    if any(":" in name or "/" in name for name in names):
        raise InvalidArguments('A host is a name with no scheme or port, like "jobs.example.com".')
    return Access(
        token=Token(secret) if auth == "token" else None,
        check=auth if callable(auth) else None,
        read_only=check_flag(read_only, "read_only"),
        hosts=names,
    )
