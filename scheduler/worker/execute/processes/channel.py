"""The messages between a worker and a child, and the socket that carries them.

A child must not outlive its parent, even if the parent gets SIGKILL. So the two also share a pipe
to which nobody writes. When the parent's end closes, the child's process group is killed.
"""

import io
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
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
    borrowed: bool
    """Whether the worker reaches MongoDB only through a database that its app was given."""


@dataclass(frozen=True, slots=True)
class Request:
    """Asks a child to run one job."""

    handler: HandlerAddress
    documents: list[dict[str, Any]]
    """The job's document, or one for each job of a bulk call."""
    data: dict[str, Any]
    meta: dict[str, Any]
    notes: dict[str, Any]
    clock: tuple[float, float]


class Reply(Enum):
    """A child's message is one of these and a value."""

    READY = auto()
    TAKEN = auto()
    NOTES = auto()
    RECORD = auto()
    RESULTS = auto()
    ENDED = auto()


class Channel:
    """Pickled messages over a blocking socket. Any thread may send, and only one may receive."""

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


def take_messages(received: bytearray) -> Iterator[Any]:
    """Remove and unpack the whole messages, for a receiver that must not block."""
    while len(received) >= (end := _HEADER + int.from_bytes(received[:_HEADER])):
        body = bytes(received[_HEADER:end])
        del received[:end]
        yield unpack(body)


class _Yielding(io.BytesIO):
    """Lets other threads run during a long pickling.

    pickle holds the GIL until it calls Python code, and it calls these methods every 64 KB.
    """

    def write(self, data: Any, /) -> int:
        return super().write(data)

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size)


_parent_ends: set[int] = set()


def open_parent_pipe() -> tuple[int, int]:
    """Return the child's end of a new pipe, and the parent's end."""
    theirs, ours = os.pipe()
    _parent_ends.add(ours)
    return theirs, ours


def close_parent_pipe(ours: int) -> None:
    _parent_ends.discard(ours)
    os.close(ours)


def die_with_parent(theirs: int) -> None:
    """Kill this process group when the parent's end closes. Call it in the group's leader."""
    os.set_inheritable(theirs, False)
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(theirs, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
    else:
        subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=theirs)
    poll = select.poll()
    poll.register(theirs)
    if poll.poll(0):  # The parent has already exited.
        os._exit(1)


def _drop_copies() -> None:
    """A fork's copies of the parent's ends would keep the children alive after the parent exits."""
    while _parent_ends:
        with suppress(OSError):
            os.close(_parent_ends.pop())


if os.name == "posix":
    os.register_at_fork(after_in_child=_drop_copies)
