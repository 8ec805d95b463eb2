"""The processes that `scheduler dev` runs."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

_PR_SET_PDEATHSIG = 1


def start(*arguments: str, **streams: Any) -> "subprocess.Popen[bytes]":
    """Python as a child that ends with us."""
    # In our session it would get each Ctrl-C twice, and a second signal skips a worker's wait.
    return subprocess.Popen(
        [sys.executable, *arguments],
        start_new_session=True,
        preexec_fn=_stop_with_parent(),
        **streams,
    )


def end(child: "subprocess.Popen[bytes]", patience: float) -> None:
    """Ask twice, since a worker then gives back its jobs at once, and only then kill."""
    for seconds in (patience, 15):
        child.terminate()
        try:
            child.wait(seconds)
            return
        except subprocess.TimeoutExpired:
            continue
    child.kill()
    child.wait()


def _stop_with_parent() -> Callable[[], object] | None:
    """An editor's stop button may kill us outright. A worker left behind would run stale code."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))
