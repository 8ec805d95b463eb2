"""`scheduler show`."""

from collections.abc import Iterable
from functools import partial
from itertools import islice

import typer

from scheduler.app import Scheduler
from scheduler.cli import selecting
from scheduler.cli.common import AppOption, connected
from scheduler.cli.output import JsonOption, as_text, dated, print_json, say, shortened
from scheduler.errors import InvalidArguments
from scheduler.model.job import Job
from scheduler.model.selector import Selection

_PARENTS = 20
_VALUE = 2000


def show(
    context: typer.Context,
    words: selecting.Words = None,
    ids: selecting.Ids = None,
    names: selecting.Names = None,
    key: selecting.Key = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Show a job: its data, runs, logs and errors, and why it is not running yet.

    A name stands for its schedule, or else its newest job.
    """
    selections = selecting.read_selections(context)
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
        "State": f"{job.state}, disabled" if job.disabled else job.state,
        "Every": job.every and f"{job.every} ({job.timezone})",
        "Priority": str(job.priority),
        "Attempt": str(job.attempt),
        "Worker": job.worker,
        "Progress": f"{progress} {job.progress_message or ''}".strip(),
        "Created": at(job.created_at),
        "Next run": "" if job.state.ended else at(job.next_run_at),
        "Finished": at(job.finished_at),
        "Data": _value(job.data),
        "Meta": _value(job.meta) if job.meta else "",
        "Result": "" if job.result is None else _value(job.result),
        "Error": job.error,
    }
    for label, text in fields.items():
        if text:
            say(f"{label:<10}{text}")
    _section("Not running yet", reasons)
    if job.parents:
        parents = islice(app.sync.parents(job), _PARENTS)
        _section(f"Parents: {len(job.parents):,}", (f"{p.id} {p.name} {p.state}" for p in parents))
    _section("Log of the run in progress", job.logs)
    for run in job.runs:
        say("")
        say(f"Attempt {run.attempt} {run.outcome} on {run.worker}, {at(run.finished_at)}")
        for line in (*run.logs, *(run.traceback or run.error or "").rstrip().split("\n")):
            if line:
                say(f"  | {line}")


def _value(value: object) -> str:
    text = as_text(value)
    return text if len(text) <= _VALUE else f"{shortened(text, _VALUE)} (--json has all of it)"


def _section(title: str, lines: Iterable[str]) -> None:
    if indented := [f"  {line}" for line in lines]:
        for line in ("", title, *indented):
            say(line)
