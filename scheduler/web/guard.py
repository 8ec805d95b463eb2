"""What each request must pass before any route sees it."""

import inspect
from urllib.parse import urlsplit

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scheduler.web import errors, public
from scheduler.web.access import Access
from scheduler.web.errors import Refusal
from scheduler.web.render import route_of

MAX_BODY = 10_000_000
_MAX_PUBLIC_BODY = 20_000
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


class Guard:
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
            most = _MAX_PUBLIC_BODY if route_of(request) in public.ROUTES else MAX_BODY
            receive = _limited(request, receive, most)
        except HTTPException as refusal:
            return await (await errors.answer(request, refusal))(scope, receive, send_guarded)
        return await self._app(scope, receive, send_guarded)

    async def _admit(self, request: Request) -> None:
        access, route = self._access, route_of(request)
        if route in public.UNDER_ANY_HOST:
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
        if route in public.ROUTES:
            return
        if access.token and not access.token.admits(request):
            message = "Send the dashboard token in the header: Authorization: Bearer <token>"
            raise Refusal(401, "unauthorized", message, {"www-authenticate": "Bearer"})
        if access.check:
            verdict = await run_in_threadpool(access.check, request)
            # A response that was meant as a refusal is truthy, too.
            if (await verdict if inspect.isawaitable(verdict) else verdict) is not True:
                raise Refusal(403, "forbidden", "You may not use this dashboard.")
        if writes and access.read_only:
            raise Refusal(403, "read_only", "This dashboard is read-only.")


def _from_another_site(request: Request) -> bool:
    """A browser sends one of these two headers with each write. Other clients send neither."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    try:
        return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
    except ValueError:
        return True


def _limited(request: Request, receive: Receive, most: int) -> Receive:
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
