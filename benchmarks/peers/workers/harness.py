"""What every Python worker shares. Usage: SCRIPT fill|work URL JOBS CONCURRENCY VARIANT."""

import mmap
import os
import sys
import time
from collections.abc import Callable, Iterator

MODE, URL, VARIANT = sys.argv[1], sys.argv[2], sys.argv[5]
JOBS, CONCURRENCY = int(sys.argv[3]), int(sys.argv[4])

# One byte for each job, shared with the other workers and with the process that times them.
with open("seen", "r+b") as _file:
    _seen = mmap.mmap(_file.fileno(), JOBS)


def saw(n: int) -> None:
    """All that a handler does: tick off its job."""
    _seen[n] = 1


def chunks(size: int) -> Iterator[range]:
    return (range(first, min(first + size, JOBS)) for first in range(0, JOBS, size))


def main(fill: Callable[[], object], work: Callable[[], object]) -> None:
    if MODE == "fill":
        fill()
    else:
        os.write(1, b"ready\n")
        sys.stdin.read()  # It is closed once every worker is ready.
        work()
        time.sleep(3600)  # A loop that has finished stays to have its memory read.
