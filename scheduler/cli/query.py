"""The commands that show jobs and their times: `scheduler list`, `ids`, `running` and `next`."""

import json
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.controls import is_worker_id
from scheduler.cli.loading import connected
from scheduler.cli.options import COMMON_FLAGS, AppOption, JsonOption, Limit, Timezone, with_flags
from scheduler.cli.output import (
    Cell,
    as_text,
    lasting,
    note,
    print_json,
    print_table,
    say,
    shortened,
    styled,
)
from scheduler.cli.progress import working
from scheduler.cli.selection import SELECTOR_FLAGS, Names, Selection, read_selection
from scheduler.model.arguments import Payload
from scheduler.model.job import Job, State
from scheduler.model.preview import MAX_COUNT
from scheduler.model.recurring import read_declaration
from scheduler.settings import load_settings
from scheduler.when import parse_zone
from scheduler.when.formatting import relative

PAGE_SIZE = 200
_HEADERS = ("ID", "NAME", "STATE", "WHEN", "DETAIL")


@with_flags(SELECTOR_FLAGS)
def list_jobs(
    words: Names = None,
    limit: Limit = 50,
    everything: Annotated[bool, typer.Option("--all", help="Go on to the last job.")] = False,
    after_id: Annotated[
        str | None, typer.Option("--after-id", "--after", metavar="ID", help="Go on from this job.")
    ] = None,
    newest_first: Annotated[
        bool | None, typer.Option("--newest-first/--oldest-first", show_default=False)
    ] = None,
    order: Annotated[
        str, typer.Option(metavar="added|due", help="With due: unfinished jobs, the soonest first.")
    ] = "added",
    as_json: JsonOption = False,
    app: AppOption = None,
    **flags: Any,
) -> None:
    """List jobs, the newest first."""
    search = read_selection(words, flags) | {
        "order": order,
        "newest_first": order == "added" if newest_first is None else newest_first,
        "brief": not as_json,
    }
    with connected(app) as scheduler:
        most = None if everything else limit
        listing = _Listing(scheduler, search, most, after_id)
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


@with_flags(SELECTOR_FLAGS, COMMON_FLAGS)
def ids(words: Names = None, **flags: Any) -> None:
    """Print the ids of all selected jobs, one on each line, the oldest first."""
    selection = read_selection(words, flags)
    with connected(flags["app"]) as app, working("Searching"):
        found = app.sync.ids(**selection)
    if flags["as_json"]:
        print_json(found)
    elif found:
        typer.echo("\n".join(found))


@with_flags(COMMON_FLAGS)
def running(
    word: Annotated[
        str | None, typer.Argument(metavar="NAME|WORKER", help="A job name, or a worker's id.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Of this name.")
    ] = None,
    worker: Annotated[str | None, typer.Option(metavar="ID", help="On this worker.")] = None,
    limit: Limit = 50,
    **flags: Any,
) -> None:
    """List the running jobs, the longest-running first."""
    if word is not None and (name, worker) != (None, None):
        raise typer.BadParameter("For both a name and a worker, use --name and --worker.")
    with connected(flags["app"]) as app:
        if word is not None:
            name, worker = (None, word) if is_worker_id(app, word) else (word, None)
        jobs = app.sync.running(name=name, worker=worker, limit=limit)
        now = app.clock.now()
    if flags["as_json"]:
        print_json([job.to_dict() for job in jobs])
    elif jobs:
        rows = (
            [
                job.id,
                job.name,
                _state(job),
                lasting(now - job.started_at if job.started_at else None),
                job.worker or "",
                _detail(job),
            ]
            for job in jobs
        )
        print_table(("ID", "NAME", "STATE", "FOR", "WORKER", "DETAIL"), rows, crop=True)
    else:
        note("No running jobs found.")
    if len(jobs) == limit:
        note("There may be more: raise --limit.")


def show_next(
    when: Annotated[
        str, typer.Argument(help='A schedule in quotes: "30 2 * * *", "weekday at 9am", "5 min".')
    ],
    timezone: Timezone = None,
    count: Annotated[
        int, typer.Option("--count", "-n", min=1, max=MAX_COUNT, help="How many runs to show.")
    ] = 5,
    after: Annotated[
        str | None, typer.Option(metavar="MOMENT", help="Where to start. Default: now.")
    ] = None,
    skip_days: Annotated[
        list[str] | None, typer.Option(metavar="SAT,DATE", help="Weekdays and dates to leave out.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what a schedule means and when it would run. Needs no database."""
    options = {"timezone": timezone, "skip_days": skip_days}
    default_zone = load_settings().timezone if timezone is None else timezone
    timing = read_declaration(when, "", Payload({}), options, default_zone).timing
    (repeat, moment), zone = timing.preview(after), parse_zone(timing.timezone)
    runs = [(tick.astimezone(zone), tick) for tick in repeat.due_times(moment, 0, count)]
    if not runs:
        note("It has no run left" + (" on a day that is not skipped." if skip_days else "."))
    if as_json:
        print_json([{"local": at.isoformat(), "utc": utc.isoformat()} for at, utc in runs])
        return
    say(repeat.in_words())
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
        self, app: Scheduler, search: Selection, limit: int | None, after_id: str | None
    ) -> None:
        self._read = partial(app.sync.page, **search)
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
    when = relative(job.finished_at if job.state.ended else job.next_run_at, now)
    if job.state is State.RUNNING:
        when = relative(job.started_at, now)
    elif job.wait and not job.wait.until:
        when = ""
    return [job.id, job.name, _state(job), when, _detail(job)]


def _state(job: Job) -> Cell:
    if job.stopping:
        return styled("stopping")
    held = job.disabled and job.state in (State.QUEUED, State.WAITING)
    return styled("disabled" if held else job.state)


def _detail(job: Job) -> str:
    details = (
        job.state is State.RUNNING and job.progress is not None and f"{job.progress:.0f}%",
        job.wait and f"waits for {job.wait.describe(with_time=False)}",
        job.every and f"every {job.every} ({job.timezone})",
        job.in_code and "declared in the code",
        job.key and f"key {job.key}",
        job.error or (job.data and as_text(job.data)),
    )
    return shortened(", ".join(str(part) for part in details if part), 120)


def _format_moment(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S}"
