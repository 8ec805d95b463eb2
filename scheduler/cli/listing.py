"""`scheduler list`."""

import json
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from typing import Annotated

import typer

from scheduler.app import Scheduler
from scheduler.cli import selecting
from scheduler.cli.common import AppOption, connected
from scheduler.cli.output import Cell, JsonOption, as_text, note, print_table, shortened, styled
from scheduler.cli.progress import working
from scheduler.model.job import Job, State
from scheduler.model.selector import Selection
from scheduler.when.wording import relative

_PAGE = 200
_HEADERS = ("ID", "NAME", "STATE", "WHEN", "DETAIL")


def list_jobs(
    context: typer.Context,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="NAME", help="The same as --name.")
    ] = None,
    ids: selecting.Ids = None,
    names: selecting.Names = None,
    key: selecting.Key = None,
    states: selecting.States = None,
    data: selecting.Data = None,
    failing: selecting.Failing = False,
    recurring: selecting.Recurring = False,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many to show.")] = 50,
    everything: Annotated[bool, typer.Option("--all", help="Go on to the last job.")] = False,
    after_id: Annotated[
        str | None, typer.Option("--after-id", "--after", metavar="ID", help="Go on from this job.")
    ] = None,
    newest_first: Annotated[bool, typer.Option("--newest-first/--oldest-first")] = True,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """List jobs, the newest first."""
    selection, *others = selecting.read_selections(context)
    if others:
        context.fail("List one name or id at a time.")
    with connected(app) as scheduler:
        most = None if everything else limit
        listing = _Listing(scheduler, selection, most, after_id, newest_first, brief=not as_json)
        if as_json:
            _print_array(listing.pages())
        else:
            for page in listing.pages():
                rows = (_row(job, scheduler.clock.now()) for job in page)
                print_table(_HEADERS, rows, crop=True)
    if listing.after_id:
        note(f"There may be more: add --after-id {listing.after_id}, or --all.")
    elif not listing.found and not as_json:
        note("No jobs found.")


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
            size = min(self._limit - self.found, _PAGE) if self._limit else _PAGE
            with working("Searching"):
                jobs, self.after_id = self._read(limit=size, after_id=self.after_id)
            self.found += len(jobs)
            if jobs:
                yield jobs
            # A short page is a search that used up its reads. Only --all goes on from there.
            enough = self._limit and (self.found == self._limit or len(jobs) < size)
            if enough or self.after_id is None:
                return


def _print_array(pages: Iterator[list[Job]]) -> None:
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
