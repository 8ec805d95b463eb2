"""Who may use the dashboard, and the middleware that checks every request."""

import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal
from urllib.parse import urlsplit

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.checks import check_flag
from scheduler.web import errors
from scheduler.web.backend import Backend
from scheduler.web.errors import Refusal
from scheduler.web.render import ASSETS, route_of
from scheduler.web.sessions import Token

Check = Callable[[Request], bool | Awaitable[bool]]
Auth = Literal["token", "none"] | Check

MAX_BODY = 10_000_000
_MAX_PUBLIC_BODY = 20_000
_UNDER_ANY_HOST = {"/healthz", *(f"/static/{name}" for name in ASSETS)}
_PUBLIC_ROUTES = {*_UNDER_ANY_HOST, "/login", "/logout"}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Access:
    """The rules of one dashboard: who may use it, under which host names, and whether to write."""

    token: Token | None
    check: Check | None
    read_only: bool
    hosts: tuple[str, ...]

    def knows_host(self, header: str) -> bool:
        """Whether the Host header is localhost, an IP address or one of `hosts`.

        This stops DNS rebinding, in which another site points its own name at this server.
        """
        try:
            host = urlsplit(f"//{header}").hostname or ""
            known = ("localhost", *self.hosts)
            return any(fnmatchcase(host, one) for one in known) or bool(ipaddress.ip_address(host))
        except ValueError:
            return False


def read_access(
    auth: Auth | None, backend: Backend, read_only: bool, hosts: Iterable[str]
) -> Access:
    """Check the arguments of `app.dashboard()`."""
    if not callable(auth) and auth not in ("token", "none"):
        # The message does not quote `auth`, which may be the token itself.
        raise InvalidArguments(
            'Say who may use the dashboard: auth="token" for the dashboard_token setting, '
            'auth=a function of the request that returns True, or auth="none" for everyone.'
        )
    names = tuple(host.lower() for host in ([hosts] if isinstance(hosts, str) else hosts))
    if any(":" in name or "/" in name for name in names):
        raise InvalidArguments('A host is a name with no scheme or port, like "jobs.example.com".')
    return Access(
        token=Token(backend) if auth == "token" else None,
        check=auth if callable(auth) else None,
        read_only=check_flag(read_only, "read_only"),
        hosts=names,
    )


class Guard:
    """ASGI middleware that checks each request before any route sees it.

    It checks the host, the origin, the authorisation and the body's size, and it adds the security
    headers to every response.
    """

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # No route takes a WebSocket.
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        try:
            await self._admit(request)
            most = _MAX_PUBLIC_BODY if route_of(request) in _PUBLIC_ROUTES else MAX_BODY
            receive = _limit_body(request, receive, most)
        except (HTTPException, SchedulerError) as refusal:
            return await (await errors.answer(request, refusal))(scope, receive, send_guarded)
        return await self._app(scope, receive, send_guarded)

    async def _admit(self, request: Request) -> None:
        access, route = self._access, route_of(request)
        if route in _UNDER_ANY_HOST:
            return
        if not access.knows_host(request.headers.get("host", "")):
            raise Refusal(
                400,
                "unknown_host",
                "This server does not know the name in the Host header. If it is yours, give it "
                "to scheduler dashboard --allow-host, or to app.dashboard(hosts=[...]).",
            )
        writes = request.method not in ("GET", "HEAD")
        if writes and _from_another_site(request):
            raise Refusal(403, "cross_site", "A page of another site may change nothing here.")
        if route in _PUBLIC_ROUTES:
            return
        if access.token:
            if not (credential := await access.token.admit(request)):
                message = "Send the dashboard token in the header: Authorization: Bearer <token>"
                raise Refusal(401, "unauthorized", message, {"www-authenticate": "Bearer"})
            request.state.operator = getattr(request.state, "operator", credential)
        if access.check:
            verdict = await run_in_threadpool(access.check, request)
            # Only True admits. A Response object that was meant as a refusal is also truthy.
            if (await verdict if inspect.isawaitable(verdict) else verdict) is not True:
                raise Refusal(403, "forbidden", "You may not use this dashboard.")
        if writes and access.read_only:
            raise Refusal(403, "read_only", "This dashboard is read-only.")


def operator_of(request: Request) -> str:
    """Who sent a request, for the audit log. The application may set `request.state.operator`."""
    who = getattr(request.state, "operator", "anonymous")
    return f"{who} from {request.client.host}" if request.client else str(who)


def _from_another_site(request: Request) -> bool:
    """A browser sends one of these two headers with each write. Other clients send neither."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    try:
        return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
    except ValueError:
        return True


def _limit_body(request: Request, receive: Receive, most: int) -> Receive:
    """Wrap `receive` so that it refuses a body of more than `most` bytes."""
    too_large = Refusal(413, "too_large", f"A request's body has at most {most:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > most:
        raise too_large
    seen = 0

    async def counting() -> Message:
        nonlocal seen
        message = await receive()
        seen += len(message.get("body", b""))
        if seen > most:
            raise too_large
        return message

    return counting
