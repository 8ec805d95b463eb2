"""The routes that need no authorisation: the health check, static files, signing in and out.

`auth.py` lists their paths, so that the guard lets them through.
"""

from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from fastapi.security import HTTPBearer

from scheduler.web.auth import COOKIE, SESSION_SECONDS, Token
from scheduler.web.render import ASSETS, base_of, render

# This only describes the token in the OpenAPI document. `auth.Guard` checks it.
BEARER = Depends(HTTPBearer(auto_error=False, description="The dashboard_token setting."))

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
    if not token.matches(form.get("token", "")):
        return render(request, "login.html", status=401, target=target, wrong=True)
    path = quote(target.lstrip("/"), safe="/?&=%+")
    response = RedirectResponse(f"{base_of(request)}/{path}", 303)
    response.set_cookie(
        COOKIE,
        token.new_session(),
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
    response = await home(request)
    response.delete_cookie(COOKIE, path=base_of(request) or "/")
    return response
