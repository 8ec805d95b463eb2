"""Makes the forks that a handler starts behave as they do outside a worker.

A fork inherits signal handlers. With the worker's, it would survive the SIGTERM by which
`multiprocessing` ends it, and the job that waits for it would hang.
"""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import thread as thread_pools
from functools import cache
from typing import Any, cast

from scheduler.model.context import active

_DEFAULTS: dict[int, Any] = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
}
STOP_SIGNALS = tuple(_DEFAULTS)

_handler: Callable[..., None] | None = None
_forking = threading.local()


def on_stop_signals(handler: Callable[..., None]) -> None:
    """Call `handler` on SIGTERM and SIGINT, in this process only."""
    global _handler
    _handler = handler
    reset_forks()
    for number in _DEFAULTS:
        signal.signal(number, handler)
    if os.name == "posix":  # The program before this one may have blocked them, to lose none.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


@cache
def reset_forks() -> None:
    """From here on, reset what each fork of this process inherits from the worker."""
    if os.name == "posix":
        os.register_at_fork(
            before=_before_fork, after_in_parent=_unblock, after_in_child=_reset_in_fork
        )


def _handled_for_worker(number: int) -> bool:
    current = signal.getsignal(number)
    if _handler:
        return current is _handler
    # The worker is part of another program, such as a web server, whose own forks are left alone.
    return callable(current) and active.get() is not None


def _before_fork() -> None:
    """Block the signals, because one that reached the fork before its reset would be lost."""
    _forking.numbers = [number for number in _DEFAULTS if _handled_for_worker(number)]
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _forking.numbers)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset_in_fork() -> None:
    for number in _forking.numbers:
        signal.signal(number, _DEFAULTS[number])
    if _forking.numbers:
        # Otherwise the parent's event loop would take this process's signals for its own.
        signal.set_wakeup_fd(-1)
    # Without this, on Python 3.11 a fork of a pool's thread tries to join itself as it exits, and
    # so a `multiprocessing.Process` that succeeded has the exit code 1.
    cast(dict[Any, Any], thread_pools._threads_queues).clear()
    _unblock()
