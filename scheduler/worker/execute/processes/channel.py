"""The messages between a worker and a child, and the socket that carries them."""

import io
import pickle
import socket
import threading
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from scheduler.settings import Settings
from scheduler.worker.execute.processes.imports import AppAddress, HandlerAddress
from scheduler.worker.execute.processes.log_records import Loggers

_HEADER = 8


@dataclass(frozen=True, slots=True)
class Setup:
    """A worker's first message."""

    settings: Settings
    argv: list[str]
    loggers: Loggers
    app: AppAddress
    first: HandlerAddress


@dataclass(frozen=True, slots=True)
class Request:
    handler: HandlerAddress
    document: dict[str, Any]
    data: dict[str, Any]
    meta: dict[str, Any]
    notes: dict[str, Any]


class Reply(Enum):
    """A child's message is one of these and a value."""

    READY = auto()
    TAKEN = auto()
    NOTES = auto()
    RECORD = auto()
    ENDED = auto()


class Channel:
    """Blocks. Any thread may send, and one receives."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        self.socket = end
        self._sending = threading.RLock()

    def send(self, message: object) -> None:
        buffer = _Yielding()
        pickle.dump(message, buffer, pickle.HIGHEST_PROTOCOL)
        body = buffer.getvalue()
        with self._sending:
            self.socket.sendall(len(body).to_bytes(_HEADER) + body)

    def receive(self) -> bytes:
        """The next message, for `unpack`. Raises `EOFError` once the other end has closed."""
        return self._read(int.from_bytes(self._read(_HEADER)))

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            try:
                part = self.socket.recv(size, socket.MSG_WAITALL)
            except ConnectionError:
                part = b""
            if not part:
                raise EOFError
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


def unpack(body: bytes) -> Any:
    return pickle.load(_Yielding(body))


class _Yielding(io.BytesIO):
    """pickle holds the GIL until it calls Python code. With this it does so every 64 KB."""

    def write(self, data: Any, /) -> int:
        return super().write(data)

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size)
