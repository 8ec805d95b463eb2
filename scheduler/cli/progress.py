"""Shows on a terminal that long work goes on."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scheduler.errors import SchedulerError

_QUIET = 0.5  # Seconds of work that need no bar.


@contextmanager
def working(label: str, left: Callable[[], int] | None = None) -> Iterator[None]:
    """Draw a bar while the block runs. It fills up if `left` counts what is still to do."""
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    painter = threading.Thread(target=_paint, args=(label, left, done), daemon=True)
    painter.start()
    try:
        yield
    finally:
        done.set()
        painter.join()


def _paint(label: str, left: Callable[[], int] | None, done: threading.Event) -> None:
    if done.wait(_QUIET):
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)

        def measure(left: Callable[[], int]) -> None:
            total = 0
            while not done.is_set():
                started = time.monotonic()
                try:
                    count = left()
                except SchedulerError:
                    return  # The work itself reports what is wrong.
                total = max(total, count)
                bar.update(task, total=total, completed=total - count)
                done.wait(max(_QUIET, 5 * (time.monotonic() - started)))

        if left:  # On its own thread, so that a slow count cannot hold up the command's end.
            threading.Thread(target=measure, args=(left,), daemon=True).start()
        done.wait()
