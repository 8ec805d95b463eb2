"""The commands that show jobs and their times: `scheduler list` and `next`."""

import json
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.loading import connected
from scheduler.cli.options import (
    SELECTOR_FLAGS,
    AppOption,
    JsonOption,
    Timezone,
    read_selections,
    with_flags,
)
from scheduler.cli.output import (
    Cell,
    as_text,
    note,
    print_json,
    print_table,
    say,
    shortened,
    styled,
    working,
)
from scheduler.model.job import Job, State
from scheduler.model.selector import Selection
from scheduler.settings import load_settings
from scheduler.when import next_runs, parse_zone
from scheduler.when.formatting import relative

PAGE_SIZE = 200
_HEADERS = ("ID", "NAME", "STATE", "WHEN", "DETAIL")


@with_flags(SELECTOR_FLAGS)
def list_jobs(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="The same as --name.")
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many to show.")] = 50,
    everything: Annotated[bool, typer.Option("--all", help="Go on to the last job.")] = False,
    after_id: Annotated[
        str | None, typer.Option("--after-id", "--after", metavar="ID", help="Go on from this job.")
    ] = None,
    newest_first: Annotated[bool, typer.Option("--newest-first/--oldest-first")] = True,
    as_json: JsonOption = False,
    app: AppOption = None,
    **flags: Any,
) -> None:
    """List jobs, the newest first."""
    selection, *others = read_selections(words, flags)
    if others:
        context.fail("List one name or id at a time.")
    with connected(app) as scheduler:
        most = None if everything else limit
        listing = _Listing(scheduler, selection, most, after_id, newest_first, brief=not as_json)
        if as_json:
            _print_json_array(listing.pages())
        else:
            for page in listing.pages():
                rows = (_row(job, scheduler.clock.now()) for job in page)
                print_table(_HEADERS, rows, crop=True)
    if listing.after_id:
        note(f"There may be more: add --after-id {listing.after_id}, or --all.")
    elif not listing.found and not as_json:
        note("No jobs found.")


def show_next(
    when: Annotated[
        str, typer.Argument(help='A schedule in quotes: "30 2 * * *", "weekday at 9am", "5 min".')
    ],
    timezone: Timezone = None,
    count: Annotated[int, typer.Option("--count", "-n", help="How many runs to show.")] = 5,
    after: Annotated[
        str | None, typer.Option(metavar="MOMENT", help="Where to start. Default: now.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show when a schedule would run, in its zone and in UTC. Needs no database."""
    zone = parse_zone(load_settings().timezone if timezone is None else timezone)
    runs = [(tick.astimezone(zone), tick) for tick in next_runs(when, zone.key, after, count)]
    if as_json:
        print_json([{"local": at.isoformat(), "utc": utc.isoformat()} for at, utc in runs])
        return
    rows = [
        (zone.key, "UTC"),
        *((f"{_format_moment(at)} {at:%z}", _format_moment(utc)) for at, utc in runs),
    ]
    width = max(len(local) for local, _ in rows)
    for local, utc in rows:
        say(f"{local:{width}}  {utc}")


class _Listing:
    """Reads a page at a time, so that a list of any length takes little memory."""

    def __init__(
        self,
        app: Scheduler,
        selection: Selection,
        limit: int | None,
        after_id: str | None,
        newest_first: bool,
        brief: bool,
    ) -> None:
        self._read = partial(app.sync.page, newest_first=newest_first, brief=brief, **selection)
        self._limit = limit
        self.after_id = after_id
        self.found = 0

    def pages(self) -> Iterator[list[Job]]:
        while True:
            size = min(self._limit - self.found, PAGE_SIZE) if self._limit else PAGE_SIZE
            with working("Searching"):
                jobs, self.after_id = self._read(limit=size, after_id=self.after_id)
            self.found += len(jobs)
            if jobs:
                yield jobs
            # A short page means that the search reached its limit of documents to read.
            # Only --all goes on from there.
            enough = self._limit and (self.found == self._limit or len(jobs) < size)
            if enough or self.after_id is None:
                return


def _print_json_array(pages: Iterator[list[Job]]) -> None:
    lead = "["
    for page in pages:
        typer.echo(lead + ",\n".join(json.dumps(job.to_dict()) for job in page), nl=False)
        lead = ",\n"
    typer.echo("[]" if lead == "[" else "]")


def _row(job: Job, now: datetime) -> list[Cell]:
    state = "disabled" if job.disabled and job.state in (State.QUEUED, State.WAITING) else job.state
    when = relative(job.finished_at if job.state.ended else job.next_run_at, now)
    if job.state is State.RUNNING:
        when = "" if job.progress is None else f"{job.progress:.0f}%"
    elif job.wait and not job.wait.until:
        when = ""
    details = (
        job.wait and f"waits for {job.wait.describe(with_time=False)}",
        job.every and f"every {job.every}",
        job.key and f"key {job.key}",
        job.error or (job.data and as_text(job.data)),
    )
    detail = shortened(", ".join(str(part) for part in details if part), 80)
    return [job.id, job.name, styled(state), when, detail]


def _format_moment(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S}"
