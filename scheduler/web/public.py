"""The routes that need no authorisation: the health check, static files, signing in and out.

`auth.py` lists their paths, so that the guard lets them through.
"""

from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from fastapi.security import HTTPBearer

from scheduler.errors import SchedulerError
from scheduler.web import errors
from scheduler.web.render import ASSETS, base_of, render
from scheduler.web.sessions import SESSION_SECONDS, Token

# This only describes the token in the OpenAPI document. `auth.Guard` checks it.
BEARER = Depends(HTTPBearer(auto_error=False, description="The dashboard_token setting."))

_NOT_STORED = (
    "This browser is signed out, but that could not be stored. "
    "A copy of its cookie may work until it expires, or until the token is changed."
)

router = APIRouter()


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def alive() -> Response:
    """Does not ask MongoDB, because restarting this server would not end an outage."""
    return PlainTextResponse("ok\n")


@router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in ASSETS:
        raise HTTPException(404)
    content, kind = ASSETS[name]
    return Response(content, media_type=kind, headers={"cache-control": "max-age=86400"})


@router.get("/login")
async def home(request: Request) -> Response:
    return RedirectResponse(f"{base_of(request)}/", 303)


@router.post("/login")
async def sign_in(request: Request) -> Response:
    token: Token | None = request.app.state.access.token
    if token is None:
        raise HTTPException(404)
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    target = form.get("next", "")
    if not await token.matches(form.get("token", ""), request):
        return render(request, "login.html", status=401, target=target, wrong=True)
    path = quote(target.lstrip("/"), safe="/?&=%+")
    response = RedirectResponse(f"{base_of(request)}/{path}", 303)
    response.set_cookie(
        token.cookie_name(request),
        token.new_cookie(request),
        max_age=SESSION_SECONDS,
        path=base_of(request) or "/",
        # Behind a proxy, only the browser's Origin header may show that the site uses TLS.
        secure=request.headers.get("origin", request.url.scheme).startswith("https"),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/logout")
async def sign_out(request: Request) -> Response:
    token: Token | None = request.app.state.access.token
    response = await home(request)
    if token and (session := token.session_of(request)):
        try:
            await token.end_session(session)
        except SchedulerError as error:
            error.args = (f"{_NOT_STORED} {error}",)
            response = await errors.answer(request, error)
        response.delete_cookie(token.cookie_name(request), path=base_of(request) or "/")
    return response
