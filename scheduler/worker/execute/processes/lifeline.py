"""A pipe that kills a child's process group when the worker's end closes, at exit or at exec.

It needs no Python code to run in the child, where a handler may hold the GIL for good.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

_held: set[int] = set()


def make() -> tuple[int, int]:
    """The child's end and the worker's."""
    theirs, ours = os.pipe()
    _held.add(ours)
    return theirs, ours


def cut(ours: int) -> None:
    _held.discard(ours)
    os.close(ours)


def hang_on(theirs: int) -> None:
    """Call in the child, which leads its process group."""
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
    if poll.poll(0):  # The worker has gone already.
        os._exit(1)


def _drop_copies() -> None:
    """A fork of the worker would keep the children alive after the worker's death."""
    while _held:
        with suppress(OSError):
            os.close(_held.pop())


if os.name == "posix":
    os.register_at_fork(after_in_child=_drop_copies)
