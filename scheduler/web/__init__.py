"""The dashboard and the HTTP API. `app.dashboard()` builds them."""

from collections.abc import Iterable
from importlib.metadata import version

from fastapi import FastAPI

from scheduler.app import Scheduler
from scheduler.web import api, errors, pages, public
from scheduler.web.auth import Auth, Guard, read_access
from scheduler.web.backend import Backend

__all__ = ["Auth", "build"]

_ABOUT = """Schedule, read and manage jobs.

A duration is a number of seconds or text (`"90s"`, `"1 hour 30 minutes"`, `"PT5M"`), and in a
reply always seconds. A moment is ISO 8601 or a phrase (`"in 20 minutes"`, `"tomorrow at 9am"`).
Bodies are `application/json`.
"""


def build(
    app: Scheduler, auth: Auth | None, *, read_only: bool, hosts: Iterable[str], blocking: bool
) -> FastAPI:
    """Put the pages, the API and their guard together as one ASGI app."""
    backend = Backend(app, blocking=blocking)
    access = read_access(auth, backend, read_only, hosts)
    site = FastAPI(
        title="Scheduler",
        description=_ABOUT,
        version=version("mongo-scheduler"),
        docs_url=None,  # Swagger UI and ReDoc load their scripts from another host.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=errors.HANDLERS,
    )
    site.state.backend, site.state.access = backend, access
    site.add_middleware(Guard, access=access)
    scheme = [public.BEARER] if access.token else []
    for router in api.ROUTERS:
        site.include_router(router, prefix="/api", responses=errors.RESPONSES, dependencies=scheme)
    site.include_router(pages.router, include_in_schema=False)
    site.include_router(public.router, include_in_schema=False)
    return site
