"""The commands that change selected jobs, such as `scheduler cancel`, `retry` and `update`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.change import Action, Yes, apply, brief
from scheduler.cli.job_options import RUN_FLAGS, TICK_FLAGS, read_job_options
from scheduler.cli.json_input import read_objects, read_value
from scheduler.cli.options import COMMON_FLAGS, Moment, Timezone, flag, split_commas, with_flags
from scheduler.cli.output import counted
from scheduler.cli.selection import SELECTOR_FLAGS, Selection, Words, are_ids, in_states
from scheduler.model.job import UNFINISHED, Job, State

Restart = Annotated[
    bool, typer.Option("--restart", help="Forget its steps and checkpoint, and run it all again.")
]
_FLAGS = {**SELECTOR_FLAGS, "yes": Yes, **COMMON_FLAGS}
_UNFINISHED_OR_FAILED = (*UNFINISHED, State.FAILED)


def _remark_if_parent(job: Job) -> str | None:
    if job.has_children and job.state is not State.SUCCEEDED:
        return f"Other jobs wait for {job.id}. Those that need it to succeed fail."
    return None


def _still_stopping(app: Scheduler, selection: Selection) -> str | None:
    running = in_states(selection, [State.RUNNING])
    if running and any(job.stopping for job in brief(app, running)):
        return "Running jobs were asked to stop. `scheduler running` lists those that have not yet."
    return None


def _remark_if_disabled(job: Job) -> str | None:
    return f"{job.id} is disabled, so it starts only after `enable`." if job.disabled else None


def _disabled_schedules(app: Scheduler, selection: Selection) -> str | None:
    disabled: Selection = selection | {"recurring": True, "disabled": True}
    count = app.sync.count(**disabled)
    return f"{counted(count, 'disabled schedule')} will run only after `enable`." if count else None


def _why_not_started(app: Scheduler, job: Job) -> str | None:
    is_due = job.state is State.QUEUED and job.next_run_at and job.next_run_at <= app.clock.now()
    reasons = app.sync.explain(job)
    if is_due and not any(reason.startswith("It is due") for reason in reasons):
        reasons.insert(0, "It is due already.")
    return " ".join(reasons) or None


def _plain(action: Action, help: str) -> Callable[..., None]:
    """The command for an action that takes nothing but selectors."""

    @with_flags(_FLAGS)
    def command(context: typer.Context, words: Words = None, **flags: Any) -> None:
        apply(context, action, words, flags)

    command.__doc__ = help
    return command


cancel = _plain(
    Action(
        "cancel",
        "Cancelled {jobs}.",
        "unfinished jobs",
        remark=_remark_if_parent,
        caveat=_still_stopping,
    ),
    "End jobs or schedules, and interrupt their runs.",
)
rerun = _plain(
    Action(
        "rerun",
        "Queued {jobs} to run again.",
        "succeeded jobs whose unique key is free",
        "run {jobs} in {where} again",
        (State.SUCCEEDED,),
    ),
    "Run succeeded jobs again. Asks first, unless they are given by id.",
)
run_now = _plain(
    Action(
        "run_now",
        "Made {jobs} due now.",
        "schedules and jobs that are due later, unless they are disabled or wait for something",
        reason=_why_not_started,
    ),
    "Trigger schedules, and make jobs that are due later due now.",
)
trigger = _plain(
    Action("trigger", "Triggered {jobs}.", "live schedules", caveat=_disabled_schedules),
    "Give schedules one extra run now.",
)
disable = _plain(
    Action("disable", "Disabled {jobs}.", "unfinished jobs that are enabled"),
    "Keep jobs from starting.",
)
enable = _plain(
    Action("enable", "Enabled {jobs}.", "unfinished jobs that are disabled"), "Undo disable."
)
remove = _plain(
    Action(
        "remove",
        "Removed {jobs}.",
        "jobs that are not yet being removed",
        "remove {jobs} from {where} for good",
        remark=_remark_if_parent,
        caveat=_still_stopping,
    ),
    "Delete jobs for good. Asks first, unless they are given by id.",
)

_RETRY = Action(
    "retry",
    "Retried {jobs}.",
    "failed and cancelled jobs whose unique key is free, and failing schedules",
    remark=_remark_if_disabled,
)


@with_flags(_FLAGS)
def retry(
    context: typer.Context, words: Words = None, restart: Restart = False, **flags: Any
) -> None:
    """Run failed or cancelled jobs again, with fresh attempts."""
    action = replace(_RETRY, report="Restarted {jobs}.") if restart else _RETRY
    apply(context, action, words, flags, restart=restart)


_RESCHEDULE = Action(
    "reschedule",
    "Rescheduled {jobs}.",
    "unfinished jobs that do not wait for a signal or a join",
    remark=_remark_if_disabled,
)


@with_flags({"timezone": Timezone}, _FLAGS)
def reschedule(context: typer.Context, when: Moment, words: Words = None, **flags: Any) -> None:
    """Move jobs' next run."""
    if words and are_ids(when):  # Also accept "reschedule ID WHEN".
        words, when = [when, *words[:-1]], words[-1]
    apply(context, _RESCHEDULE, words, flags, when=when, timezone=flags["timezone"])


def _remark_on_update(job: Job) -> str | None:
    if job.state is State.RUNNING:
        return f"{job.id} is running, and that run keeps the old values."
    return f"{job.id} stays failed until `retry`." if job.state is State.FAILED else None


_UPDATE = Action(
    "update",
    "Updated {jobs}.",
    "unfinished and failed jobs",
    "update {jobs} in {where}",
    _UNFINISHED_OR_FAILED,
    in_one_call=True,
    remark=_remark_on_update,
)
_job, _repeat = partial(flag, "Job"), partial(flag, "Repeating")
_CHANGE_FLAGS = {
    "set_data": _job(list[str], "JSON", "New values of arguments. The others stay.", "--set-data"),
    "set_meta": _job(list[str], "JSON", "New values in meta. The others stay.", "--set-meta"),
    **RUN_FLAGS,
    "clear": _job(list[str], "OPTION,OPTION", "Take these options off, such as timeout or end."),
    "every": _repeat(str, "WHEN", 'In quotes: "5 minutes", "0 3 * * *", "day at 9am".'),
    "timezone": _repeat(str, "ZONE", "The schedule's IANA zone.", "--timezone", "--tz"),
    **TICK_FLAGS,
}


@with_flags(_CHANGE_FLAGS, _FLAGS)
def update(
    context: typer.Context, words: Words = None, restart: Restart = False, **flags: Any
) -> None:
    """Change jobs' arguments or options, or a schedule's timing. Asks first, unless given ids."""
    changes = read_job_options(flags)
    for word in ("data", "meta"):
        if flags[f"set_{word}"]:
            changes[word] = read_objects(flags[f"set_{word}"])
    for word in (one.replace("-", "_") for one in split_commas(flags["clear"])):
        if changes.setdefault(word, None) is not None:
            context.fail(f"{word} is both set and cleared. Choose one.")
    if not changes:
        context.fail("Say what to change, as with --set-data or --priority. --data only selects.")
    apply(context, _UPDATE, words, flags, changes, logged={"changes": changes}, restart=restart)


@with_flags(SELECTOR_FLAGS, COMMON_FLAGS)
def signal(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="SIGNAL", help="The name in wait_for.")],
    words: Words = None,
    payload: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="What wait_for returns: JSON, @file, or - for input."),
    ] = None,
    once: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Skip a job that has had this signal with this key."),
    ] = None,
    **flags: Any,
) -> None:
    """Send a signal to workflows. A job keeps it until a wait_for takes it."""
    value = None if payload is None else read_value(payload, "--payload")
    new = "" if once is None else f" that have not had this signal with --once {once!r}"
    action = Action(
        "signal",
        f"Sent the signal {name!r} to {{jobs}}.",
        f"unfinished and failed jobs{new}",
        remark=partial(_remark_if_kept, name),
    )
    apply(context, action, words, flags, name, value, logged={"signal": name}, once=once)


def _remark_if_kept(signal: str, job: Job) -> str | None:
    if not job.wait:
        return f"{job.id} is {job.state}, and keeps the signal until it waits for it."
    if (job.wait.kind, job.wait.name) != ("signal", signal):
        return f"{job.id} keeps it for later. It now waits for {job.wait.describe()}."
    return None
