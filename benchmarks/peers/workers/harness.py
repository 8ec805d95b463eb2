"""What every Python worker shares. Usage: SCRIPT fill|work URL JOBS CONCURRENCY VARIANT."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator

MODE, URL, VARIANT = sys.argv[1], sys.argv[2], sys.argv[5]
JOBS, CONCURRENCY = int(sys.argv[3]), int(sys.argv[4])

_seen = bytearray(JOBS)
_calls = itertools.count(1)


def saw(n: int) -> None:
    """All that a handler does: tick off its job, and report once none is missing."""
    _seen[n] = 1
    if next(_calls) >= JOBS and 0 not in _seen:
        _say("ran")


def chunks(size: int) -> Iterator[range]:
    return (range(first, min(first + size, JOBS)) for first in range(0, JOBS, size))


def main(fill: Callable[[], object], work: Callable[[], object]) -> None:
    if MODE == "fill":
        fill()
    else:
        _say("started")
        work()
        time.sleep(3600)  # A loop that has finished stays to have its memory read.


def _say(word: str) -> None:
    os.write(1, f"{word} {time.time()}\n".encode())
