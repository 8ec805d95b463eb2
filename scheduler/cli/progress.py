"""Shows on standard error that a slow command is working, and how far it has come."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from scheduler.cli.output import counted, note

_BAR_DELAY = 0.5  # Work that takes fewer seconds than this shows no progress bar.
_BAR_PERIOD = 0.1
LINE_PERIOD = 2.0


@dataclass
class Work:
    """What the bar shows. The command counts the jobs in `done` as it goes."""

    label: str
    total: int | None = None
    done: int = 0

    def __str__(self) -> str:
        if not self.done:
            return self.label
        count = f"{self.done:,} of {counted(self.total)}" if self.total else counted(self.done)
        return f"{self.label}: {count} so far"


@contextmanager
def working(label: str, total: int | None = None) -> Iterator[Work]:
    """Show a bar on a terminal while the block runs. Elsewhere, print a line as the count grows."""
    work, ended = Work(label, total), threading.Event()
    show = _draw_bar if sys.stderr.isatty() else _print_lines
    thread = threading.Thread(target=show, args=(work, ended), daemon=True)
    thread.start()
    try:
        yield work
    finally:
        ended.set()
        thread.join()


def _print_lines(work: Work, ended: threading.Event) -> None:
    printed = 0
    while not ended.wait(LINE_PERIOD):
        if work.done > printed:
            printed = work.done
            note(str(work))


def _draw_bar(work: Work, ended: threading.Event) -> None:
    if ended.wait(_BAR_DELAY):
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(str(work), total=None)
        while not ended.wait(_BAR_PERIOD):
            bar.update(task, description=str(work), total=work.total, completed=work.done)
