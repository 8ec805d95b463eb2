"""Answers probes and scrapes on threads of its own, so that a busy event loop delays neither."""

import re
import socket
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from scheduler.errors import InvalidSettings
from scheduler.logs import log
from scheduler.worker.telemetry.status import Status

MAX_CONNECTIONS = 100
_TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"
_ADDRESS = re.compile(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", re.ASCII)


def parse_address(text: str) -> tuple[str, int]:
    """Read HOST:PORT. Without a host, the address is on loopback."""
    found = _ADDRESS.fullmatch(text)
    if not found or int(found[3]) > 65535:
        raise InvalidSettings(
            f"--http takes HOST:PORT, such as 127.0.0.1:8081 or 0.0.0.0:8081, not {text!r:.80}."
        )
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def listen(address: tuple[str, int]) -> socket.socket:
    host, port = address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    where = f"[{host}]" if ":" in host else host
    try:
        listener = socket.create_server(
            address, family=family, backlog=MAX_CONNECTIONS, dualstack_ipv6=both
        )
    except OSError as error:
        raise InvalidSettings(
            f"Cannot listen on {where}:{port}: {str(error.strerror).partition(' (')[0]}. "
            "Give --http a free port on an address of this machine."
        ) from None
    log.info("Health and metrics are at http://%s:%d", where, listener.getsockname()[1])
    return listener


class Server(ThreadingTCPServer):
    """Serves from `start` until the program ends, so that a stopping worker still answers."""

    daemon_threads = True

    def __init__(
        self, listener: socket.socket, status: Callable[[], Status], metrics: Callable[[], bytes]
    ) -> None:
        self.status = status
        self.metrics = metrics
        self._free_connections = threading.Semaphore(MAX_CONNECTIONS)
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="scheduler-http", daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._free_connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._free_connections.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client may disconnect at any time.
            log.exception("A request for health or metrics failed")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 5
    server_version, sys_version = "scheduler", ""

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthz":
                self._send_verdict(self.server.status().faults)
            case "/readyz":
                self._send_verdict(self.server.status().unready)
            case "/metrics":
                self._send(HTTPStatus.OK, self.server.metrics(), _METRICS)
            case _:
                self._send(HTTPStatus.NOT_FOUND, b"Try /healthz, /readyz or /metrics.\n")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Log no requests: probes are so frequent that the jobs' lines would be hard to find."""

    def _send_verdict(self, problems: list[str]) -> None:
        code = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
        self._send(code, "".join(f"{line}\n" for line in problems or ["ok"]).encode())

    def _send(self, code: HTTPStatus, body: bytes, kind: str = _TEXT) -> None:
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
