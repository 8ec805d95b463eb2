"""The dashboard and the HTTP API, for staff: `path("jobs/", include("scheduler.django.urls"))`."""

import asyncio
import os
import sys
import threading
from functools import cache
from typing import TYPE_CHECKING

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import NoReverseMatch, path, reverse
from django.views.decorators.csrf import csrf_exempt

from scheduler.django import app

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Scope

_starting = threading.Lock()


@csrf_exempt  # The dashboard refuses changes from other sites itself, and needs no token for it.
@login_not_required  # Django's middleware would answer the API with a redirect.
def dashboard(request: HttpRequest, route: str = "", **_of_the_prefix: object) -> HttpResponse:
    if not hasattr(request, "user"):
        raise ImproperlyConfigured(
            "The dashboard is for staff only, so it needs Django's AuthenticationMiddleware."
        )
    prefix = request.path.removesuffix(route).rstrip("/")
    route = f"/{route.removeprefix('/')}"
    if not (request.user.is_active and getattr(request.user, "is_staff", False)):
        return _refuse(request, route)
    with _starting:
        site, loop = _start(os.getpid())
    call = _call(site, _scope(request, prefix, route), request.body)
    return asyncio.run_coroutine_threadsafe(call, loop).result()


def _refuse(request: HttpRequest, route: str) -> HttpResponse:
    from django.contrib.auth.views import redirect_to_login  # It needs the auth app's models.

    if route.startswith(("/api/", "/openapi")):
        error = {"code": "forbidden", "message": "Log in as a member of staff."}
        return JsonResponse({"error": error}, status=403)
    try:
        login = reverse("admin:login")
    except NoReverseMatch:
        login = None  # The LOGIN_URL setting.
    return redirect_to_login(request.get_full_path(), login)


@cache
def _start(pid: int) -> tuple["ASGIApp", asyncio.AbstractEventLoop]:
    """The dashboard of one process, and the event loop that serves all its requests.

    Under WSGI, Django would make a loop for each request. Each would need a new MongoDB client,
    and would cancel a slow count of the jobs when it ends.
    """
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        # Every greenlet would see the loop, and Django would refuse each query of the whole site.
        raise ImproperlyConfigured(
            "The dashboard needs an event loop, which cannot run under gevent. "
            "Serve it from a process of its own: manage.py scheduler dashboard"
        )
    site = app.dashboard(auth="none", hosts=["*"])  # Django checks the user and ALLOWED_HOSTS.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="scheduler-dashboard", daemon=True).start()
    return site, loop


def _scope(request: HttpRequest, prefix: str, route: str) -> "Scope":
    headers = {name.lower(): value for name, value in request.headers.items()}
    headers["host"] = request.get_host()
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "client": (request.META.get("REMOTE_ADDR", ""), 0),
        "state": {"operator": request.user.get_username()},  # For the audit log.
        "root_path": prefix,
        "path": prefix + route,
        "query_string": request.GET.urlencode().encode(),
        "headers": [(k.encode(), str(v).encode("latin-1", "replace")) for k, v in headers.items()],
    }


async def _call(site: "ASGIApp", scope: "Scope", body: bytes) -> HttpResponse:
    response, incoming = HttpResponse(), asyncio.Queue["Message"]()
    incoming.put_nowait({"type": "http.request", "body": body})

    async def send(message: "Message") -> None:
        if message["type"] == "http.response.start":
            response.status_code = message["status"]
            for name, value in message["headers"]:
                response[name.decode("latin-1")] = value.decode("latin-1")
        else:
            response.write(message.get("body", b""))

    await site(scope, incoming.get, send)
    return response


app_name = "scheduler"
urlpatterns = [path("", dashboard, name="dashboard"), path("<path:route>", dashboard)]
