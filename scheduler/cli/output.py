"""What commands print. Results go to standard output, and all else to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import typer

from scheduler.model.codec import to_json
from scheduler.model.redact import redact
from scheduler.model.stats import Stats, Tally
from scheduler.when import parse_zone
from scheduler.when.formatting import relative, span

Cell = str | tuple[str, str]
"""Text, or text and its style."""

STYLES = {
    "running": "cyan",
    "succeeded": "green",
    "ok": "green",
    "failed": "red",
    "lost": "red",
    "error": "red",
    "warning": "yellow",
    "stopping": "yellow",
    "cancelled": "dim",
}
PERCENTILES = ("TOOK P50", "TOOK P95", "LATE P50", "LATE P95")
_UNLIMITED_WIDTH = 100_000
_COLUMN_GAP = 2


def say(line: str) -> None:
    """Print one line of the result, on standard output."""
    typer.echo(_escape(line))


def note(text: str) -> None:
    """Print a message on standard error, with passwords masked."""
    typer.echo("\n".join(map(_escape, redact(text).split("\n"))), err=True)


def print_json(value: object) -> None:
    typer.echo(json.dumps(value))


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    numbers: Sequence[str] = (),
    crop: bool = False,
) -> None:
    """Print a table, with the columns named in `numbers` aligned to the right.

    On a narrow terminal, only the last column is wrapped, or with `crop` cut short. In a pipe, each
    row is one line.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    pairs = ((((cell, "") if isinstance(cell, str) else cell) for cell in row) for row in rows)
    texts = [[Text(_escape(text), style) for text, style in row] for row in pairs]
    widths = [
        max([len(header), *(row[index].cell_len for row in texts)])
        for index, header in enumerate(headers)
    ]
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    taken = sum(widths[:-1]) + _COLUMN_GAP * (len(widths) - 1)
    widths[-1] = min(widths[-1], max(console.width - taken, len(headers[-1])))
    console.width = taken + widths[-1]

    table = Table(box=None, pad_edge=False, header_style="bold")
    for header, width in zip(headers, widths, strict=True):
        table.add_column(
            header,
            width=width,
            justify="right" if header in numbers else "left",
            no_wrap=crop,
            overflow="ellipsis" if crop else "fold",
        )
    for row in texts:
        table.add_row(*row)
    with console.capture() as drawn:
        console.print(table)
    typer.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def styled(word: str) -> Cell:
    return word, STYLES.get(word, "")


def lasting(length: timedelta | None) -> str:
    return "" if length is None else span(length)


def as_text(value: object) -> str:
    return json.dumps(to_json(value), ensure_ascii=False)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def counted(count: int, noun: str = "job") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def zoned(moment: datetime | None, timezone: str) -> str:
    if moment is None:
        return ""
    zone = parse_zone(timezone) if 1 < moment.year < 9999 else UTC  # An offset could overflow.
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def dated(moment: datetime | None, now: datetime, timezone: str) -> str:
    return "" if moment is None else f"{zoned(moment, timezone)} ({relative(moment, now)})"


def percentiles(of: Stats | Tally) -> list[str]:
    """The cells under `PERCENTILES`."""
    return list(map(lasting, (of.run_time_p50, of.run_time_p95, of.lateness_p50, of.lateness_p95)))


def _escape(text: str) -> str:
    """Escape control characters, so that a job's text cannot send commands to the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
