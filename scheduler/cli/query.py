"""The commands that show jobs and their times: `scheduler list`, `show` and `next`."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.loading import connected
from scheduler.cli.options import (
    IDENTITY_FLAGS,
    SELECTOR_FLAGS,
    AppOption,
    JsonOption,
    Timezone,
    Words,
    read_selections,
    with_flags,
)
from scheduler.cli.output import (
    Cell,
    as_text,
    dated,
    note,
    print_json,
    print_table,
    say,
    shortened,
    styled,
    working,
)
from scheduler.errors import InvalidArguments
from scheduler.model.job import Job, State
from scheduler.model.selector import Selection
from scheduler.settings import load_settings
from scheduler.when import next_runs, parse_zone
from scheduler.when.formatting import relative

PAGE_SIZE = 200
_HEADERS = ("ID", "NAME", "STATE", "WHEN", "DETAIL")

_MAX_PARENTS = 20
_MAX_VALUE_LENGTH = 2000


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


@with_flags(IDENTITY_FLAGS)
def show(
    context: typer.Context,
    words: Words = None,
    as_json: JsonOption = False,
    app: AppOption = None,
    **flags: Any,
) -> None:
    """Show a job: its data, runs, logs and errors, and why it is not running yet.

    A name stands for its schedule, or else its newest job.
    """
    selections = read_selections(words, flags)
    if selections == [{}]:
        context.fail("Say which job: by id, by name, or with --key.")
    with connected(app) as scheduler:
        jobs = [_find(scheduler, selection) for selection in selections]
        if as_json:
            found = [job.to_dict() | {"reasons": scheduler.sync.explain(job)} for job in jobs]
            print_json(found if len(found) > 1 else found[0])
            return
        for index, job in enumerate(jobs):
            if index:
                say("")
            _describe(scheduler, job)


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
    details = (
        job.every and f"every {job.every}",
        job.key and f"key {job.key}",
        job.error or (job.data and as_text(job.data)),
    )
    detail = shortened(", ".join(str(part) for part in details if part), 80)
    return [job.id, job.name, styled(state), when, detail]


def _find(app: Scheduler, selection: Selection) -> Job:
    name = None if "id" in selection else selection.get("name")
    if name and (job := app.sync.get(name=name, key=selection.get("key"))):
        return job
    for job in app.sync.jobs(limit=1, newest_first=True, **selection):
        return job
    wanted = " and ".join(f"{word} {value!r}" for word, value in selection.items())
    raise InvalidArguments(f"There is no job with {wanted}.")


def _describe(app: Scheduler, job: Job) -> None:
    reasons = app.sync.explain(job)
    at = partial(dated, now=app.clock.now(), timezone=job.timezone or app.settings.timezone)
    progress = "" if job.progress is None else f"{job.progress:.0f}%"
    fields = {
        "Id": job.id,
        "Name": job.name,
        "Key": job.key,
        "State": ", ".join([job.state, *["stopping"] * job.stopping, *["disabled"] * job.disabled]),
        "Every": job.every and f"{job.every} ({job.timezone})",
        "Priority": str(job.priority),
        "Attempt": str(job.attempt),
        "Worker": job.worker,
        "Progress": f"{progress} {job.progress_message or ''}".strip(),
        "Created": at(job.created_at),
        "Next run": "" if job.state.ended else at(job.next_run_at),
        "Started": at(job.started_at),
        "Finished": at(job.finished_at),
        "Data": _format_value(job.data),
        "Meta": _format_value(job.meta) if job.meta else "",
        "Result": "" if job.result is None else _format_value(job.result),
        "Error": job.error,
    }
    for label, text in fields.items():
        if text:
            say(f"{label:<10}{text}")
    _print_section("Problems" if job.state == "running" else "Not running yet", reasons)
    if job.parents:
        parents = islice(app.sync.parents(job), _MAX_PARENTS)
        _print_section(
            f"Parents: {len(job.parents):,}", (f"{p.id} {p.name} {p.state}" for p in parents)
        )
    _print_section("Log of the run in progress", job.logs)
    for run in job.runs:
        say("")
        say(f"Attempt {run.attempt} {run.outcome} on {run.worker}, {at(run.finished_at)}")
        for line in (*run.logs, *(run.traceback or run.error or "").rstrip().split("\n")):
            if line:
                say(f"  | {line}")


def _format_value(value: object) -> str:
    text = as_text(value)
    return (
        text
        if len(text) <= _MAX_VALUE_LENGTH
        else f"{shortened(text, _MAX_VALUE_LENGTH)} (--json has all of it)"
    )


def _print_section(title: str, lines: Iterable[str]) -> None:
    if indented := [f"  {line}" for line in lines]:
        for line in ("", title, *indented):
            say(line)


def _format_moment(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S}"
