"""The commands that look at single jobs: `scheduler show` and `explain`."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.loading import connected
from scheduler.cli.options import COMMON_FLAGS, with_flags
from scheduler.cli.output import (
    Cell,
    as_text,
    dated,
    print_json,
    print_table,
    say,
    shortened,
    styled,
)
from scheduler.cli.selection import IDENTITY_FLAGS, Selection, Words, one_by_one, read_selection
from scheduler.errors import InvalidArguments
from scheduler.model.job import Job
from scheduler.model.timeline import Timeline, TimelineStep
from scheduler.when.formatting import span

_MAX_PARENTS = 20
_MAX_SIGNALS = 20
_MAX_VALUE_LENGTH = 2000


@with_flags(IDENTITY_FLAGS, COMMON_FLAGS)
def show(context: typer.Context, words: Words = None, **flags: Any) -> None:
    """Show a job: its data, steps, runs, logs and errors, and why it is not running yet.

    A name stands for its schedule, or else its newest job.
    """
    _print_each(context, words, flags, _describe, Job.to_dict)


@with_flags(IDENTITY_FLAGS, COMMON_FLAGS)
def explain(context: typer.Context, words: Words = None, **flags: Any) -> None:
    """Say what a job waits for, and list its steps."""
    _print_each(context, words, flags, _explain, lambda job: {"id": job.id, "state": job.state})


def _print_each(
    context: typer.Context,
    words: list[str] | None,
    flags: Mapping[str, Any],
    print_one: Callable[[Scheduler, Job], None],
    fields: Callable[[Job], dict[str, Any]],
) -> None:
    if not (selection := read_selection(words, flags)):
        context.fail("Say which job: by id, by name, or with --key.")
    with connected(flags["app"]) as app:
        jobs = [_find(app, one) for one in one_by_one(selection)]
        if flags["as_json"]:
            found = [
                fields(job)
                | {"reasons": app.sync.explain(job), "timeline": app.sync.timeline(job).to_dict()}
                for job in jobs
            ]
            print_json(found if len(found) > 1 else found[0])
            return
        for index, job in enumerate(jobs):
            if index:
                say("")
            print_one(app, job)


def _find(app: Scheduler, selection: Selection) -> Job:
    name = None if "id" in selection else selection.get("name", [None])[0]
    if name and (job := app.sync.get(name=name, key=selection.get("key"))):
        return job
    for job in app.sync.jobs(limit=1, newest_first=True, **selection):
        return job
    wanted = " and ".join(
        f"{word} {' or '.join(map(repr, value if isinstance(value, list) else [value]))}"
        for word, value in selection.items()
    )
    raise InvalidArguments(f"There is no job with {wanted}.")


def _describe(app: Scheduler, job: Job) -> None:
    at = partial(dated, now=app.clock.now(), timezone=_zone(app, job))
    progress = "" if job.progress is None else f"{job.progress:.0f}%"
    fields = {
        "Id": job.id,
        "Name": job.name,
        "Key": job.key,
        "State": ", ".join([job.state, *["stopping"] * job.stopping, *["disabled"] * job.disabled]),
        "Every": job.every
        and f"{job.every} ({job.timezone}){', declared in the code' * job.in_code}",
        "Meaning": job.every_in_words,
        "Options": _format_value(job.options) if job.options else "",
        "Priority": str(job.priority),
        "Attempt": str(job.attempt),
        "Worker": job.worker,
        "Progress": f"{progress} {job.progress_message or ''}".strip(),
        "Created": at(job.created_at),
        "Next run": "" if job.state.ended or job.wait else at(job.next_run_at),
        "Started": at(job.started_at),
        "Finished": "" if job.wait else at(job.finished_at),
        "Data": _format_value(job.data),
        "Meta": _format_value(job.meta) if job.meta else "",
        "Result": "" if job.result is None else _format_value(job.result),
        "Error": job.error,
    }
    for label, text in fields.items():
        if text:
            say(f"{label:<10}{text}")
    _print_reasons_and_steps(app, job)
    if job.parents:
        parents = islice(app.sync.parents(job), _MAX_PARENTS)
        _print_section(
            f"Parents: {len(job.parents):,}", (f"{p.id} {p.name} {p.state}" for p in parents)
        )
    _print_section("Log of the run in progress", job.logs)
    for run in job.runs:
        say("")
        took = "" if run.duration is None else f" after {span(run.duration)}"
        say(f"Attempt {run.attempt} {run.outcome}{took} on {run.worker}, {at(run.finished_at)}")
        for line in (*run.logs, *(run.traceback or run.error or "").rstrip().split("\n")):
            if line:
                say(f"  | {line}")


def _explain(app: Scheduler, job: Job) -> None:
    say(f"{job.name} {job.id}, {job.state}{f': {job.error}' if job.error else ''}")
    _print_reasons_and_steps(app, job)


def _print_reasons_and_steps(app: Scheduler, job: Job) -> None:
    title = "Problems" if job.state == "running" else "Not running yet"
    _print_section(title, app.sync.explain(job))
    timeline = app.sync.timeline(job)
    signals = (f"{name}: {count:,}" for name, count in timeline.signals.items())
    _print_section("Signals that no wait has taken", islice(signals, _MAX_SIGNALS))
    if timeline.steps:
        _print_steps(timeline, partial(dated, now=app.clock.now(), timezone=_zone(app, job)))


def _print_steps(timeline: Timeline, at: Callable[[datetime], str]) -> None:
    part = f", the latest {len(timeline.steps)} shown" if timeline.offset else ""
    say("")
    say(f"Steps: {timeline.total:,}{part}")
    rows: list[list[Cell]] = [
        [
            at(step.started_at),
            shortened(step.name, 40),
            step.kind,
            styled(step.status),
            span(step.finished_at - step.started_at) if step.finished_at else "",
            shortened(_detail(step), 80),
        ]
        for step in timeline.steps
    ]
    print_table(("STARTED", "NAME", "KIND", "STATUS", "TOOK", "DETAIL"), rows, crop=True)


def _detail(step: TimelineStep) -> str:
    if step.omitted_bytes:
        return f"({step.omitted_bytes:,} bytes)"
    return step.error or ("" if step.result is None else as_text(step.result))


def _zone(app: Scheduler, job: Job) -> str:
    return job.timezone or app.settings.timezone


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
