"""The commands that show what has happened: `scheduler errors`, `runs` and `history`."""

import shlex
from datetime import datetime, timedelta
from typing import Annotated, Any

import typer

from scheduler.cli.loading import connected
from scheduler.cli.options import COMMON_FLAGS, Limit, Name, with_flags
from scheduler.cli.output import (
    PERCENTILES,
    Cell,
    as_text,
    counted,
    lasting,
    note,
    percentiles,
    print_json,
    print_table,
    say,
    shortened,
    styled,
    zoned,
)
from scheduler.cli.progress import working
from scheduler.cli.selection import SELECTOR_FLAGS, Names, read_selection
from scheduler.model.job import Run
from scheduler.when import parse_duration
from scheduler.when.formatting import relative

_ROWS = 12


@with_flags(SELECTOR_FLAGS, COMMON_FLAGS)
def errors(words: Names = None, limit: Limit = 20, **flags: Any) -> None:
    """Group failing jobs by their kind of error, the commonest first."""
    selection = read_selection(words, flags)
    with connected(flags["app"]) as app, working("Counting"):
        groups, now = app.sync.errors(**selection), app.clock.now()
    if flags["as_json"]:
        print_json([group.to_dict() for group in groups[:limit]])
    elif not groups:
        note(f"No job {'that matches ' if selection else ''}is failing.")
    else:
        # Not a table, which would wrap the flag that the reader wants to copy.
        for index, group in enumerate(groups[:limit]):
            if index:
                say("")
            names = shortened(", ".join(group.names), 200)
            say(f"{counted(group.count)} of {names}, the last {relative(group.last_at, now)}")
            say(f"  --error {_quoted(group.error)}")
            say(f"  Sample: scheduler show {group.job_id}")
    if len(groups) > limit:
        note(f"These are {limit:,} of {len(groups):,} kinds. --limit shows more.")


def _quoted(text: str) -> str:
    """The text as one word for a shell. In `$'...'`, it reads the escapes that `say` prints."""
    if not text.isprintable():
        return "$'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
    return shlex.quote(text) if set(text) & set('"$`\\!') else f'"{text}"'


@with_flags(COMMON_FLAGS)
def runs(
    name: Name,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="Default: all keys.")
    ] = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="WORD", help="Only such runs: succeeded, failed, ...")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help='Only from then on: "30 days", ISO 8601.')
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="MOMENT", help="Only runs that started before this.")
    ] = None,
    limit: Limit = 50,
    **flags: Any,
) -> None:
    """List a schedule's past runs, the newest first. --json has their tracebacks and logs."""
    with connected(flags["app"]) as app:
        found = app.sync.runs(
            name, key=key, outcome=outcome, since=since, before=before, limit=limit
        )
        schedules = app.sync.page(name=name, key=key, recurring=True, limit=1, brief=True).jobs
    if flags["as_json"]:
        print_json([run.to_dict() for run in found])
    elif found:
        zone = (schedules[0].timezone if schedules else None) or app.settings.timezone
        rows = (_run_row(run, zone, app.clock.now()) for run in found)
        headers = ("TICK", "OUTCOME", "ATTEMPT", "STARTED", "TOOK", "DETAIL")
        print_table(headers, rows, numbers=["ATTEMPT", "TOOK"], crop=True)
    elif schedules:
        note("No runs found.")
    else:
        which = f"the name {name!r}" + ("" if key is None else f" and the key {key!r}")
        note(f"No schedule has {which}. For the runs of a one-off job, use `scheduler show`.")
    if len(found) == limit and (oldest := found[-1].started_at):
        note(f"There may be more: add --before {oldest.isoformat()}")


def _run_row(run: Run, zone: str, now: datetime) -> list[Cell]:
    ending = run.error or (run.result is not None and as_text(run.result))
    return [
        zoned(run.scheduled_at, zone),
        styled(run.outcome),
        str(run.attempt),
        relative(run.started_at, now),
        lasting(run.duration),
        shortened(", ".join(part for part in (run.key and f"key {run.key}", ending) if part), 120),
    ]


@with_flags(COMMON_FLAGS)
def history(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="Default: all names together.")
    ] = None,
    span: Annotated[str, typer.Option(metavar="DURATION", help="How far back.")] = "1 hour",
    step: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="One row's time. Default: a 12th of the span."),
    ] = None,
    **flags: Any,
) -> None:
    """Show how many runs ended over time, how long they took and how late they started."""
    minutes = max(1, parse_duration(span) // timedelta(minutes=_ROWS))
    with connected(flags["app"]) as app:
        tallies = app.sync.history(span, step or timedelta(minutes=minutes), name=name)
    if flags["as_json"]:
        print_json([tally.to_dict() for tally in tallies])
    elif not any(tally.succeeded or tally.failed for tally in tallies):
        note(f"No run{f' of {name!r}' if name else ''} has ended in that time.")
    else:
        rows: list[list[Cell]] = [
            [
                zoned(tally.start, app.settings.timezone),
                f"{tally.succeeded:,}",
                (f"{tally.failed:,}", "red" if tally.failed else ""),
                *percentiles(tally),
            ]
            for tally in tallies
        ]
        numbers = ("SUCCEEDED", "FAILED", *PERCENTILES)
        print_table(("FROM", *numbers), rows, numbers=numbers)
