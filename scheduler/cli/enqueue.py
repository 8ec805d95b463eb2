"""The flags of the commands that add jobs, and the options that they stand for."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.common import AppOption, connected, split_commas
from scheduler.cli.options import read_object, read_objects
from scheduler.cli.output import JsonOption, dated, print_json, say
from scheduler.model.job import Job
from scheduler.model.options import Debounce
from scheduler.model.retry import Retry


def _flag(panel: str, metavar: str | None, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


_JOB, _ONCE, _REPEAT = "Job", "Duplicates and order", "Repeating"

Name = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.")]
Data = Annotated[
    str | None,
    typer.Argument(metavar="DATA", help="Its arguments: JSON, @file, or - for standard input."),
]
DataFlag = Annotated[
    list[str] | None, _flag(_JOB, "JSON", "The same as DATA.", "--data", "-d", "--data-file")
]
Priority = Annotated[
    str | None, _flag(_JOB, "LEVEL", "-100 to 100, or lowest, low, normal, high, highest.")
]
Attempts = Annotated[
    int | None, _flag(_JOB, "N", "Attempts, the first included.", "--retry", "--attempts")
]
Backoff = Annotated[str | None, _flag(_JOB, "KIND", "exponential, linear or constant.")]
RetryDelay = Annotated[str | None, _flag(_JOB, "DURATION", "The wait before the first retry.")]
MaxDelay = Annotated[str | None, _flag(_JOB, "DURATION", "The longest wait before a retry.")]
Timeout = Annotated[str | None, _flag(_JOB, "DURATION", "The longest that one run may take.")]
Meta = Annotated[str | None, _flag(_JOB, "JSON", "Context that travels beside the arguments.")]
Timezone = Annotated[
    str | None,
    typer.Option(
        "--timezone", "--tz", metavar="ZONE", help="The IANA zone of WHEN. Default: the setting."
    ),
]

Unique = Annotated[
    str | None, _flag(_ONCE, "KEY", "Add nothing while a job with this key is unfinished.")
]
Key = Annotated[
    str | None, _flag(_ONCE, "KEY", "Add nothing while a job with this key is kept.", "--key")
]
DebounceKey = Annotated[str | None, _flag(_ONCE, "KEY", "Make one run of calls with this key.")]
DebounceWait = Annotated[str | None, _flag(_ONCE, "DURATION", "The quiet time that ends a burst.")]
MaxWait = Annotated[str | None, _flag(_ONCE, "DURATION", "The longest that a burst may delay it.")]
Leading = Annotated[bool, _flag(_ONCE, None, "Run a burst's first call at once.", "--leading")]
After = Annotated[list[str] | None, _flag(_ONCE, "ID,ID", "Run once these jobs have succeeded.")]

ScheduleKey = Annotated[
    str | None, _flag(_REPEAT, "KEY", "Tells apart the schedules of one name.", "--key")
]
RunNow = Annotated[bool, _flag(_REPEAT, None, "Also run once when it is created.", "--run-now")]
Missed = Annotated[str | None, _flag(_REPEAT, "WHICH", "Missed ticks to run: once, all or skip.")]
Spread = Annotated[str | None, _flag(_REPEAT, "DURATION", "Delay each key by its share of this.")]
Start = Annotated[str | None, _flag(_REPEAT, "MOMENT", "No tick before this.")]
End = Annotated[str | None, _flag(_REPEAT, "MOMENT", "No tick after this.")]
Times = Annotated[int | None, _flag(_REPEAT, "N", "Stop after this many runs.")]
SkipDays = Annotated[list[str] | None, _flag(_REPEAT, "SAT,SUN", "Weekdays to leave out.")]

_AS_TYPED = ("timeout", "timezone", "unique", "key", "run_now", "missed", "spread", "start", "end")


def read_data(positional: str | None, flags: list[str] | None) -> dict[str, Any]:
    return read_objects([*([] if positional is None else [positional]), *(flags or ())])


def read_flags(context: typer.Context) -> dict[str, Any]:
    """The keywords for `now`, `schedule` or `every`, from the flags that were given."""
    given = {
        word: value
        for word, value in context.params.items()
        if value is not None and value is not False and value not in ((), [])
    }
    options = {word: given[word] for word in (*_AS_TYPED, "times", "skip_days") if word in given}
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
    """A flag and those that refine it, the latter under their keywords."""
    found = {keyword: given[flag] for keyword, flag in details.items() if flag in given}
    if main in given:
        return {main: given[main], **found}
    if found:
        flag = details[next(iter(found))].replace("_", "-")
        raise typer.BadParameter(f"--{flag} needs --{main}.")
    return {}


Moment = Annotated[
    str,
    typer.Argument(metavar="WHEN", help='In quotes: "in 20 minutes", "tomorrow at 9am", ISO 8601.'),
]
Ticks = Annotated[
    str, typer.Argument(metavar="WHEN", help='In quotes: "5 minutes", "0 3 * * *", "day at 9am".')
]


def now(
    context: typer.Context,
    name: Name,
    data: Data = None,
    data_flag: DataFlag = None,
    priority: Priority = None,
    retry: Attempts = None,
    backoff: Backoff = None,
    retry_delay: RetryDelay = None,
    max_delay: MaxDelay = None,
    timeout: Timeout = None,
    meta: Meta = None,
    unique: Unique = None,
    key: Key = None,
    debounce: DebounceKey = None,
    debounce_wait: DebounceWait = None,
    max_wait: MaxWait = None,
    leading: Leading = False,
    after: After = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Add a job that is due at once."""
    arguments, options = read_data(data, data_flag), read_flags(context)
    with connected(app) as scheduler:
        _report(scheduler, scheduler.sync.now(name, arguments, **options), as_json)


def schedule(
    context: typer.Context,
    when: Moment,
    name: Name,
    data: Data = None,
    data_flag: DataFlag = None,
    priority: Priority = None,
    retry: Attempts = None,
    backoff: Backoff = None,
    retry_delay: RetryDelay = None,
    max_delay: MaxDelay = None,
    timeout: Timeout = None,
    meta: Meta = None,
    unique: Unique = None,
    key: Key = None,
    debounce: DebounceKey = None,
    debounce_wait: DebounceWait = None,
    max_wait: MaxWait = None,
    leading: Leading = False,
    after: After = None,
    timezone: Timezone = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Add a job that is due later."""
    arguments, options = read_data(data, data_flag), read_flags(context)
    with connected(app) as scheduler:
        _report(scheduler, scheduler.sync.schedule(when, name, arguments, **options), as_json)


def every(
    context: typer.Context,
    when: Ticks,
    name: Name,
    data: Data = None,
    data_flag: DataFlag = None,
    priority: Priority = None,
    retry: Attempts = None,
    backoff: Backoff = None,
    retry_delay: RetryDelay = None,
    max_delay: MaxDelay = None,
    timeout: Timeout = None,
    meta: Meta = None,
    key: ScheduleKey = None,
    run_now: RunNow = False,
    missed: Missed = None,
    spread: Spread = None,
    start: Start = None,
    end: End = None,
    times: Times = None,
    skip_days: SkipDays = None,
    timezone: Timezone = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Add a schedule, or replace the one with this name and key."""
    arguments, options = read_data(data, data_flag), read_flags(context)
    with connected(app) as scheduler:
        _report(scheduler, scheduler.sync.every(when, name, arguments, **options), as_json)


def _report(app: Scheduler, job: Job, as_json: bool) -> None:
    if as_json:
        print_json(job.to_dict())
        return
    verb = "Added" if job.created else "Declared" if job.every else "Already there:"
    due = dated(job.next_run_at, app.clock.now(), job.timezone or app.settings.timezone)
    status = "disabled" if job.disabled else f"due {due}" if job.state == "queued" else job.state
    say(f"{verb} {job.name} {job.id}, {status}")
