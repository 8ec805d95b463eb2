"""The commands that add jobs: `scheduler now`, `schedule` and `every`."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.audit import audited
from scheduler.cli.job_options import (
    RUN_FLAGS,
    TICK_FLAGS,
    given_flags,
    read_group,
    read_job_options,
)
from scheduler.cli.json_input import read_object, read_objects
from scheduler.cli.loading import connected
from scheduler.cli.options import (
    COMMON_FLAGS,
    Moment,
    Name,
    Timezone,
    flag,
    split_commas,
    with_flags,
)
from scheduler.cli.output import dated, note, print_json, say
from scheduler.errors import Refused
from scheduler.model.job import Job
from scheduler.model.options import Debounce

Data = Annotated[
    str | None,
    typer.Argument(metavar="DATA", help="Its arguments: JSON, @file, or - for standard input."),
]
Ticks = Annotated[
    str, typer.Argument(metavar="WHEN", help='In quotes: "5 minutes", "0 3 * * *", "day at 9am".')
]

_job = partial(flag, "Job")
_JOB_FLAGS = {
    "data_flag": _job(list[str], "JSON", "The same as DATA.", "--data", "-d", "--data-file"),
    **RUN_FLAGS,
    "meta": _job(str, "JSON", "Context that is stored beside the arguments."),
}

_one_off = partial(flag, "Duplicates and order")
_ONE_OFF_FLAGS = {
    "unique": _one_off(str, "KEY", "Add nothing while a job with this key is unfinished."),
    "key": _one_off(str, "KEY", "Add nothing while a job with this key is kept.", "--key"),
    "replace": _one_off(bool, None, "Give the job with that key these values.", "--replace"),
    "debounce": _one_off(str, "KEY", "Merge the calls with this key into one run."),
    "debounce_wait": _one_off(str, "DURATION", "The quiet time that ends a burst."),
    "max_wait": _one_off(str, "DURATION", "The longest that a burst may delay the run."),
    "leading": _one_off(bool, None, "Run a burst's first call at once.", "--leading"),
    "after": _one_off(list[str], "ID,ID", "Wait for these jobs."),
    "run_if": _one_off(str, "RULE", "Run if they have: succeeded (default), ended or failed."),
    "skip_days": _job(list[str], "SAT,DATE", "Move it past these weekdays and dates."),
}

_repeat = partial(flag, "Repeating")
_REPEAT_FLAGS = {
    "key": _repeat(str, "KEY", "Tells apart the schedules of one name.", "--key"),
    "run_now": _repeat(bool, None, "Also run once when it is created.", "--run-now"),
    **TICK_FLAGS,
}

# The flags whose value goes unchanged to the option of the same name.
_UNCHANGED = ("unique", "key", "replace", "run_if", "run_now")


@with_flags(_JOB_FLAGS, _ONE_OFF_FLAGS, {"timezone": Timezone}, COMMON_FLAGS)
def now(name: Name, data: Data = None, **flags: Any) -> None:
    """Add a job that is due at once."""
    _add("now", [name], data, flags)


@with_flags(_JOB_FLAGS, _ONE_OFF_FLAGS, {"timezone": Timezone}, COMMON_FLAGS)
def schedule(when: Moment, name: Name, data: Data = None, **flags: Any) -> None:
    """Add a job that is due later."""
    _add("schedule", [when, name], data, flags)


@with_flags(_JOB_FLAGS, _REPEAT_FLAGS, {"timezone": Timezone}, COMMON_FLAGS)
def every(when: Ticks, name: Name, data: Data = None, **flags: Any) -> None:
    """Add a schedule, or replace the one with this name and key. `update` changes a part of it."""
    _add("every", [when, name], data, flags)


def _add(method: str, first: list[str], data: str | None, flags: Mapping[str, Any]) -> None:
    """Call the app's `method` with the `first` arguments, the data and the options."""
    arguments = read_objects([*([] if data is None else [data]), *(flags["data_flag"] or ())])
    options = _read_options(flags)
    with connected(flags["app"]) as app:
        before = app.sync.get(name=first[-1], key=flags["key"]) if method == "every" else None
        _refuse_if_in_code(before)
        logged = {"name": first[-1], "data": arguments, **options}
        with audited(app, method, logged) as log_changed:
            job = getattr(app.sync, method)(*first, arguments, **options)
            logged["id"] = job.id
            edits = job != before if job.every else "replace" in options or "debounce" in options
            log_changed(int(changed := job.created or edits))
        if flags["as_json"]:
            print_json(job.to_dict())
        else:
            say(_outcome(app, job, options, changed))
        if not (changed or job.every):
            note("To give that job these values and run it with them, add --replace.")


def _refuse_if_in_code(schedule: Job | None) -> None:
    if schedule and schedule.in_code:
        raise Refused(
            f"The code declares the schedule {schedule.name!r}, and workers would undo this "
            "change. Change it in the code, or add another schedule with --key."
        )


def _read_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for `now`, `schedule` or `every`, from the flags that were given."""
    given = given_flags(flags)
    options = read_job_options(flags) | {word: given[word] for word in _UNCHANGED if word in given}
    if "meta" in given:
        options["meta"] = read_object(given["meta"], "--meta")
    if "after" in given:
        options["after"] = split_commas(given["after"])
    if parts := read_group(
        given, "debounce", wait="debounce_wait", max_wait="max_wait", leading="leading"
    ):
        if "wait" not in parts:
            raise typer.BadParameter('--debounce needs a time, as in --debounce-wait "30 seconds".')
        options["debounce"] = Debounce(parts.pop("debounce"), **parts)
    return options


def _outcome(app: Scheduler, job: Job, options: Mapping[str, Any], changed: bool) -> str:
    due = dated(job.next_run_at, app.clock.now(), job.timezone or app.settings.timezone)
    status = "disabled" if job.disabled else f"due {due}" if job.state == "queued" else job.state
    if job.created:
        verb = "Added"
    elif job.every or "replace" in options:
        verb = "Replaced" if changed else "Kept"
    elif "debounce" in options:
        verb = "Merged into"
    else:
        verb = f"Added nothing: the key {job.key!r} is in use by"
    return f"{verb} {job.name} {job.id}, {status}"
