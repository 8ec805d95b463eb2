"""`scheduler dashboard`: serves the dashboard and the HTTP API with Uvicorn."""

import ipaddress
import signal
import socket
from contextlib import suppress
from typing import Annotated

import typer

from scheduler.cli.loading import open_app
from scheduler.cli.options import AppOption
from scheduler.cli.output import note
from scheduler.errors import InvalidSettings
from scheduler.logs import configure_logging, log


def dashboard(
    app: AppOption = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback it needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name that clients reach it by. May be repeated."),
    ] = None,
    root_path: Annotated[
        str, typer.Option(metavar="PREFIX", help="The path under which a proxy serves it.")
    ] = "",
) -> None:
    """Serve the web page and the HTTP API. With SCHEDULER_DASHBOARD_TOKEN, both ask for it."""
    scheduler = open_app(app, long_running=True)
    has_token = bool(scheduler.settings.dashboard_token)
    if not has_token and not _is_loopback(host):
        raise InvalidSettings(
            f"Other machines can reach {host!r}, so the dashboard needs a token. "
            "Set SCHEDULER_DASHBOARD_TOKEN to the output of: openssl rand -hex 24"
        )
    site = scheduler.dashboard(
        auth="token" if has_token else "none",
        read_only=read_only,
        hosts=[*(allow_host or []), *([] if ":" in host else [host])],
    )
    import uvicorn  # If the extra is not installed, the call above has already raised.

    configure_logging(scheduler.settings)
    # No access log: a search's URL holds users' data, and an open page polls every few seconds.
    config = uvicorn.Config(
        site,
        root_path=f"/{root_path.strip('/')}".rstrip("/"),
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=5,
    )
    # Uvicorn raises its signal again once it has stopped. Treat SIGTERM like Ctrl-C, so that both
    # end the process with status 0.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        shown = f"[{host}]" if ":" in host else host
        # The user needs this line, because `scheduler dev` may have chosen the port. Print it
        # directly if the application configures logging itself, which may drop it.
        tell = note if scheduler.settings.log_format == "none" else log.info
        tell(f"The dashboard is at http://{shown}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidSettings(
            f"Cannot listen on {host!r}, port {port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from None
    # Connections inherit this. Without it each reply's body waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
