"""`scheduler now`, `schedule` and `every`. Their flags are read from the context."""

from typing import Annotated

import typer

from scheduler.app import Scheduler
from scheduler.cli import flags
from scheduler.cli.common import AppOption, connected
from scheduler.cli.output import JsonOption, dated, print_json, say
from scheduler.model.job import Job

Moment = Annotated[
    str,
    typer.Argument(metavar="WHEN", help='In quotes: "in 20 minutes", "tomorrow at 9am", ISO 8601.'),
]
Ticks = Annotated[
    str, typer.Argument(metavar="WHEN", help='In quotes: "5 minutes", "0 3 * * *", "day at 9am".')
]


def now(
    context: typer.Context,
    name: flags.Name,
    data: flags.Data = None,
    data_flag: flags.DataFlag = None,
    priority: flags.Priority = None,
    retry: flags.Attempts = None,
    backoff: flags.Backoff = None,
    retry_delay: flags.RetryDelay = None,
    max_delay: flags.MaxDelay = None,
    timeout: flags.Timeout = None,
    meta: flags.Meta = None,
    unique: flags.Unique = None,
    key: flags.Key = None,
    debounce: flags.DebounceKey = None,
    debounce_wait: flags.DebounceWait = None,
    max_wait: flags.MaxWait = None,
    leading: flags.Leading = False,
    after: flags.After = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Add a job that is due at once."""
    arguments, options = flags.read_data(data, data_flag), flags.read_flags(context)
    with connected(app) as scheduler:
        _report(scheduler, scheduler.sync.now(name, arguments, **options), as_json)


def schedule(
    context: typer.Context,
    when: Moment,
    name: flags.Name,
    data: flags.Data = None,
    data_flag: flags.DataFlag = None,
    priority: flags.Priority = None,
    retry: flags.Attempts = None,
    backoff: flags.Backoff = None,
    retry_delay: flags.RetryDelay = None,
    max_delay: flags.MaxDelay = None,
    timeout: flags.Timeout = None,
    meta: flags.Meta = None,
    unique: flags.Unique = None,
    key: flags.Key = None,
    debounce: flags.DebounceKey = None,
    debounce_wait: flags.DebounceWait = None,
    max_wait: flags.MaxWait = None,
    leading: flags.Leading = False,
    after: flags.After = None,
    timezone: flags.Timezone = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Add a job that is due later."""
    arguments, options = flags.read_data(data, data_flag), flags.read_flags(context)
    with connected(app) as scheduler:
        _report(scheduler, scheduler.sync.schedule(when, name, arguments, **options), as_json)


def every(
    context: typer.Context,
    when: Ticks,
    name: flags.Name,
    data: flags.Data = None,
    data_flag: flags.DataFlag = None,
    priority: flags.Priority = None,
    retry: flags.Attempts = None,
    backoff: flags.Backoff = None,
    retry_delay: flags.RetryDelay = None,
    max_delay: flags.MaxDelay = None,
    timeout: flags.Timeout = None,
    meta: flags.Meta = None,
    key: flags.ScheduleKey = None,
    run_now: flags.RunNow = False,
    missed: flags.Missed = None,
    spread: flags.Spread = None,
    start: flags.Start = None,
    end: flags.End = None,
    times: flags.Times = None,
    skip_days: flags.SkipDays = None,
    timezone: flags.Timezone = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Add a schedule, or replace the one with this name and key."""
    arguments, options = flags.read_data(data, data_flag), flags.read_flags(context)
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
