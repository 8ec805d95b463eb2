"""Admits by the dashboard's token: as a bearer token, or through the session that it begins."""

import asyncio
import hashlib
import hmac
import ipaddress
import secrets
import time
from collections import OrderedDict
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from fastapi import Request

from scheduler.errors import InvalidSettings
from scheduler.logs import log
from scheduler.web.backend import Backend
from scheduler.web.render import base_of

MIN_TOKEN = 16
SESSION_SECONDS = 12 * 3600
_MAKE_TOKEN = "Set SCHEDULER_DASHBOARD_TOKEN to the output of: openssl rand -hex 24"

FREE_GUESSES = 5
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 4.0
_FORGET_AFTER = 600.0
_MAX_CLIENTS = 10_000


class Token:
    """The token, and the session cookies that it signs. A browser never stores the token.

    Signing in writes nothing, so it works while MongoDB refuses writes. Signing out is stored.
    """

    def __init__(self, backend: Backend) -> None:
        settings = backend.app.settings
        secret = settings.dashboard_token
        text = secret.get_secret_value().strip() if secret else ""
        if len(text) < MIN_TOKEN or not (text.isascii() and text.isprintable()):
            raise InvalidSettings(
                f"dashboard_token must be at least {MIN_TOKEN} ASCII characters. {_MAKE_TOKEN}"
            )
        self._secret = text.encode()
        # A slow hash, because trying a token against a cookie avoids the wait for wrong tokens.
        salt = f"{settings.database}.{settings.collection}".encode()
        self._key = hashlib.scrypt(self._secret, salt=salt, n=2**14, r=8, p=1)
        self._backend = backend
        self._guesses = _Guesses()

    async def matches(self, given: str, request: Request) -> bool:
        guess, client = given.strip().encode(), _client_of(request)
        wait = self._guesses.wait_for(client)
        if not (right := hmac.compare_digest(guess, self._secret)):
            self._guesses.add(client, guess)
        if wait:  # Also for the right token. Otherwise a guesser would not wait for the answer.
            await asyncio.sleep(wait)
        return right

    async def admit(self, request: Request) -> str | None:
        """What admits the request, in words for the audit log. None if nothing does."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return "token" if await self.matches(given, request) else None
        session = self.session_of(request)
        if session is None or await self._backend.own.has_ended(session):
            return None
        return f"session {session[:8]}"

    def cookie_name(self, request: Request) -> str:
        """Browsers share cookies between ports, so each dashboard needs a name of its own."""
        return f"scheduler_session_{self._signature(request, 'name')[:12]}"

    def new_cookie(self, request: Request) -> str:
        signed = f"{secrets.token_hex(16)}.{int(time.time()) + SESSION_SECONDS}"
        return f"{signed}.{self._signature(request, signed)}"

    def session_of(self, request: Request) -> str | None:
        """The session's id, if the request has a cookie that is genuine and has not expired."""
        signed, _, signature = request.cookies.get(self.cookie_name(request), "").rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(request, signed).encode()):
            return None
        session, _, expiry = signed.partition(".")
        return session if expiry and time.time() < int(expiry) else None

    async def end_session(self, session: str) -> None:
        await self._backend.own.end_session(session, timedelta(seconds=SESSION_SECONDS))

    def _signature(self, request: Request, text: str) -> str:
        return hmac.digest(self._key, f"{base_of(request)} {text}".encode(), "sha256").hex()


class _Wrong(NamedTuple):
    times: int
    last_at: float
    last_guess: int


class _Guesses:
    """The wrong tokens of each client, which make its later tries wait.

    No try is ever refused, because a stranger may share the operator's address behind a proxy.
    """

    def __init__(self) -> None:
        self._wrong: OrderedDict[str, _Wrong] = OrderedDict()

    def wait_for(self, client: str) -> float:
        excess = self._recent(client).times - FREE_GUESSES
        return 0.0 if excess < 0 else min(_FIRST_WAIT * 2.0 ** min(excess, 10), _LONGEST_WAIT)

    def add(self, client: str, guess: bytes) -> None:
        before = self._recent(client)
        if hash(guess) == before.last_guess:  # A program with an old token is not guessing.
            return
        self._wrong[client] = _Wrong(before.times + 1, time.monotonic(), hash(guess))
        self._wrong.move_to_end(client)
        if len(self._wrong) > _MAX_CLIENTS:
            self._wrong.popitem(last=False)
        if before.times + 1 == FREE_GUESSES:
            log.warning("%.80r sent %d wrong tokens. Its next tries wait.", client, FREE_GUESSES)

    def _recent(self, client: str) -> _Wrong:
        wrong = self._wrong.get(client)
        is_recent = wrong and time.monotonic() - wrong.last_at < _FORGET_AFTER
        return wrong if wrong and is_recent else _Wrong(0, 0.0, -1)


def _client_of(request: Request) -> str:
    """The client's address. For IPv6 it is the network, because one machine has all of a /64."""
    host = request.client.host if request.client else ""
    with suppress(ValueError):
        if not ipaddress.IPv6Address(host).ipv4_mapped:
            return str(ipaddress.IPv6Network((host, 64), strict=False))
    return host
