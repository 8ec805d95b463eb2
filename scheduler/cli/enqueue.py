"""The commands that add jobs: `scheduler now`, `schedule` and `every`."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.loading import connected
from scheduler.cli.options import (
    COMMON_FLAGS,
    Moment,
    Timezone,
    flag,
    read_object,
    read_objects,
    split_commas,
    with_flags,
)
from scheduler.cli.output import dated, print_json, say
from scheduler.model.job import Job
from scheduler.model.options import Debounce
from scheduler.model.retry import Retry

Name = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.")]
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
    "priority": _job(str, "LEVEL", "-100 to 100, or lowest, low, normal, high, highest."),
    "retry": _job(int, "N", "Attempts, the first included.", "--retry", "--attempts"),
    "backoff": _job(str, "KIND", "exponential, linear or constant."),
    "retry_delay": _job(str, "DURATION", "The wait before the first retry."),
    "max_delay": _job(str, "DURATION", "The longest wait before a retry."),
    "timeout": _job(str, "DURATION", "The longest that one run may take."),
    "meta": _job(str, "JSON", "Context that is stored beside the arguments."),
}

_one_off = partial(flag, "Duplicates and order")
_ONE_OFF_FLAGS = {
    "unique": _one_off(str, "KEY", "Add nothing while a job with this key is unfinished."),
    "key": _one_off(str, "KEY", "Add nothing while a job with this key is kept.", "--key"),
    "debounce": _one_off(str, "KEY", "Merge the calls with this key into one run."),
    "debounce_wait": _one_off(str, "DURATION", "The quiet time that ends a burst."),
    "max_wait": _one_off(str, "DURATION", "The longest that a burst may delay the run."),
    "leading": _one_off(bool, None, "Run a burst's first call at once.", "--leading"),
    "after": _one_off(list[str], "ID,ID", "Wait for these jobs."),
    "run_if": _one_off(str, "RULE", "Run if they have: succeeded (default), ended or failed."),
}

_repeat = partial(flag, "Repeating")
_REPEAT_FLAGS = {
    "key": _repeat(str, "KEY", "Tells apart the schedules of one name.", "--key"),
    "run_now": _repeat(bool, None, "Also run once when it is created.", "--run-now"),
    "missed": _repeat(str, "WHICH", "Missed ticks to run: once, all or skip."),
    "spread": _repeat(str, "DURATION", "Delay each key by its share of this."),
    "start": _repeat(str, "MOMENT", "No tick before this."),
    "end": _repeat(str, "MOMENT", "No tick after this."),
    "times": _repeat(int, "N", "Stop after this many runs."),
    "skip_days": _repeat(list[str], "SAT,SUN", "Weekdays to leave out."),
}

# The flags whose value goes unchanged to the option of the same name.
_UNCHANGED = {"timeout", "timezone", "unique", "key", "run_if", *_REPEAT_FLAGS}


@with_flags(_JOB_FLAGS, _ONE_OFF_FLAGS, COMMON_FLAGS)
def now(name: Name, data: Data = None, **flags: Any) -> None:
    """Add a job that is due at once."""
    _add("now", [name], data, flags)


@with_flags(_JOB_FLAGS, _ONE_OFF_FLAGS, {"timezone": Timezone}, COMMON_FLAGS)
def schedule(when: Moment, name: Name, data: Data = None, **flags: Any) -> None:
    """Add a job that is due later."""
    _add("schedule", [when, name], data, flags)


@with_flags(_JOB_FLAGS, _REPEAT_FLAGS, {"timezone": Timezone}, COMMON_FLAGS)
def every(when: Ticks, name: Name, data: Data = None, **flags: Any) -> None:
    """Add a schedule, or replace the one with this name and key."""
    _add("every", [when, name], data, flags)


def _add(method: str, first: list[str], data: str | None, flags: Mapping[str, Any]) -> None:
    """Call the app's `method` with the `first` arguments, the data and the options."""
    arguments = read_objects([*([] if data is None else [data]), *(flags["data_flag"] or ())])
    options = _read_options(flags)
    with connected(flags["app"]) as app:
        job = getattr(app.sync, method)(*first, arguments, **options)
        _report(app, job, flags["as_json"])


def _read_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for `now`, `schedule` or `every`, from the flags that were given."""
    given = {word: one for word, one in flags.items() if one is not None and one is not False}
    options = {word: value for word, value in given.items() if word in _UNCHANGED}
    if "priority" in given:
        level = given["priority"]
        options["priority"] = int(level) if re.fullmatch(r"[-+]?[0-9]{1,9}", level) else level
    if "meta" in given:
        options["meta"] = read_object(given["meta"], "--meta")
    if "after" in given:
        options["after"] = split_commas(given["after"])
    if parts := _group(
        given, "retry", backoff="backoff", delay="retry_delay", max_delay="max_delay"
    ):
        options["retry"] = Retry(parts.pop("retry"), **parts)
    if parts := _group(
        given, "debounce", wait="debounce_wait", max_wait="max_wait", leading="leading"
    ):
        if "wait" not in parts:
            raise typer.BadParameter('--debounce needs a time, as in --debounce-wait "30 seconds".')
        options["debounce"] = Debounce(parts.pop("debounce"), **parts)
    return options


def _group(given: Mapping[str, Any], main: str, **details: str) -> dict[str, Any]:
    """Collect a main flag and the flags that refine it, such as --retry and --backoff.

    `details` maps each keyword of the result to the flag that gives its value.
    """
    found = {keyword: given[name] for keyword, name in details.items() if name in given}
    if main in given:
        return {main: given[main], **found}
    if found:
        name = details[next(iter(found))].replace("_", "-")
        raise typer.BadParameter(f"--{name} needs --{main}.")
    return {}


def _report(app: Scheduler, job: Job, as_json: bool) -> None:
    if as_json:
        print_json(job.to_dict())
        return
    verb = "Added" if job.created else "Declared" if job.every else "Already there:"
    due = dated(job.next_run_at, app.clock.now(), job.timezone or app.settings.timezone)
    status = "disabled" if job.disabled else f"due {due}" if job.state == "queued" else job.state
    say(f"{verb} {job.name} {job.id}, {status}")
