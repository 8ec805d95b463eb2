"""The commands that change jobs, such as `scheduler cancel`, `retry` and `pause`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.loading import connected
from scheduler.cli.options import (
    COMMON_FLAGS,
    NAME_FLAG,
    SELECTOR_FLAGS,
    Flags,
    Moment,
    Timezone,
    Words,
    are_ids,
    read_selections,
    read_value,
    with_flags,
)
from scheduler.cli.output import counted, note, print_json, say, working
from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.checks import check_id, check_name
from scheduler.model.job import UNFINISHED, Job, State
from scheduler.model.selector import Selection, read_strict_selector

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Only remove asks.")]
Restart = Annotated[
    bool, typer.Option("--restart", help="Forget its steps and checkpoint, and run it all again.")
]
JobNames = Annotated[list[str] | None, typer.Argument(metavar="NAME", help="Job names.")]


@dataclass(frozen=True)
class Action:
    """A command that applies one of the app's methods to the selected jobs."""

    method: str
    past_tense: str
    applies_to: str
    """Which jobs the method changes, to explain why a job was left unchanged."""
    help: str
    from_states: tuple[State, ...] = ()
    """The states that the jobs leave. The progress bar counts the jobs that are still in them."""
    options: Flags = field(default_factory=dict)
    """The flags whose values go to the method."""


ACTIONS = (
    Action(
        "cancel",
        "Cancelled",
        "unfinished jobs",
        "End jobs or schedules, and interrupt their runs.",
        (State.WAITING, State.QUEUED),
    ),
    Action(
        "retry",
        "Retried",
        "failed and cancelled jobs whose unique key is free, and failing schedules",
        "Run failed or cancelled jobs again, with fresh attempts.",
        (State.FAILED, State.CANCELLED),
        {"restart": Restart},
    ),
    Action("trigger", "Triggered", "live schedules", "Give schedules one extra run now."),
    Action("disable", "Disabled", "unfinished jobs that are enabled", "Keep jobs from starting."),
    Action("enable", "Enabled", "unfinished jobs that are disabled", "Undo disable."),
    Action(
        "remove",
        "Removed",
        "jobs that are not yet being removed",
        "Delete jobs for good. Asks first, unless they are given by id.",
        tuple(State),
    ),
)
_SPELLING_HINT = "Check its spelling: a name is matched whole, with no * or comma list."
_RESCHEDULE = Action(
    "reschedule", "Rescheduled", "unfinished jobs that do not wait for a signal or a join", ""
)
_SIGNAL = Action("signal", "Sent", "unfinished and failed jobs", "")


def command_for(action: Action) -> Callable[..., None]:
    @with_flags(SELECTOR_FLAGS, action.options, {"yes": Yes}, COMMON_FLAGS)
    def command(context: typer.Context, words: Words = None, **flags: Any) -> None:
        _apply(context, action, words, flags, **{name: flags[name] for name in action.options})

    command.__doc__ = action.help
    return command


@with_flags(SELECTOR_FLAGS, {"timezone": Timezone, "yes": Yes}, COMMON_FLAGS)
def reschedule(context: typer.Context, when: Moment, words: Words = None, **flags: Any) -> None:
    """Move jobs' next run."""
    if words and are_ids(when):  # Also accept "reschedule ID WHEN".
        words, when = [when, *words[:-1]], words[-1]
    _apply(context, _RESCHEDULE, words, flags, when=when, timezone=flags["timezone"])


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
    selections = _required_selections(context, words, flags)
    value = None if payload is None else read_value(payload, "--payload")
    with connected(flags["app"]) as app:
        before = [app.sync.get(check_id(one["id"])) if "id" in one else None for one in selections]
        with working("Sending"):
            counts = [app.sync.signal(name, value, once=once, **one) for one in selections]
        _report(sum(counts), f"Sent the signal {name!r} to", flags)
        for job, count in zip(before, counts, strict=True):
            if job and count:
                _note_if_kept(job, name)
        unsent = [one for one, count in zip(selections, counts, strict=True) if not count]
        if once is not None:
            unsent = [one for one in unsent if not _note_if_repeated(app, one, once)]
        _explain_unchanged(app, _SIGNAL, unsent, positional=bool(words))


def _note_if_kept(job: Job, name: str) -> None:
    if not job.wait:
        note(f"{job.id} is {job.state}, and keeps the signal until it waits for it.")
    elif (job.wait.kind, job.wait.name) != ("signal", name):
        note(f"{job.id} keeps it for later. It now waits for {job.wait.describe()}.")


def _note_if_repeated(app: Scheduler, selection: Selection, once: str) -> bool:
    """If a job that could get the signal got none, it has had this `once` before."""
    if count := _count(app, [selection], (*UNFINISHED, State.FAILED)):
        note(f"Skipped {counted(count)} that already had this signal with --once {once!r}.")
    return bool(count)


@with_flags(NAME_FLAG, COMMON_FLAGS)
def pause(words: JobNames = None, **flags: Any) -> None:
    """Have every worker start no more jobs of a name."""
    _set_paused(True, words, flags)


@with_flags(NAME_FLAG, COMMON_FLAGS)
def resume(words: JobNames = None, **flags: Any) -> None:
    """Undo pause."""
    _set_paused(False, words, flags)


def _apply(
    context: typer.Context,
    action: Action,
    words: list[str] | None,
    flags: Mapping[str, Any],
    **arguments: Any,
) -> None:
    selections = _required_selections(context, words, flags)
    with connected(flags["app"]) as app:
        agreed = True
        if action.method == "remove" and not flags["yes"] and "id" not in selections[0]:
            agreed = _confirm(app, selections)
        call = partial(getattr(app.sync, action.method), **arguments)
        left = partial(_count, app, selections, action.from_states) if action.from_states else None
        try:
            with working(action.method.capitalize(), left):
                counts = [call(**selection) if agreed else 0 for selection in selections]
        except KeyboardInterrupt:
            note("Interrupted. Some jobs may have changed: run it again for the rest.")
            raise
        _report(sum(counts), "Restarted" if flags.get("restart") else action.past_tense, flags)
        unchanged = [one for one, count in zip(selections, counts, strict=True) if not count]
        _explain_unchanged(app, action, unchanged, positional=bool(words))


def _required_selections(
    context: typer.Context, words: list[str] | None, flags: Mapping[str, Any]
) -> list[Selection]:
    selections = read_selections(words, flags)
    if selections == [{}]:
        context.fail("Say which jobs: by id, by name, or with a flag such as --state failed.")
    for selection in selections:
        read_strict_selector(selection)
    return selections


def _report(count: int, what_happened: str, flags: Mapping[str, Any]) -> None:
    if flags["as_json"]:
        print_json({"changed": count})
    else:
        say(f"{what_happened} {counted(count)}.")


def _count(app: Scheduler, selections: list[Selection], states: tuple[State, ...]) -> int:
    total = 0
    for selection in selections:
        selected = selection.get("state") or states
        if counted_states := [state for state in states if state in selected]:
            total += app.sync.count(**selection | {"state": counted_states})
    return total


def _confirm(app: Scheduler, selections: list[Selection]) -> bool:
    with working("Counting"):
        count = _count(app, selections, tuple(State))
    if not count:
        return False  # The user has not agreed to remove a job that arrives after the count.
    if not sys.stdin.isatty():
        raise SchedulerError(f"This would remove {counted(count)} for good. Add --yes to do so.")
    where = f"{app.settings.database_name}.{app.settings.collection}"
    typer.confirm(f"Remove {counted(count)} from {where} for good?", abort=True, err=True)
    return True


def _explain_unchanged(
    app: Scheduler, action: Action, unchanged: list[Selection], positional: bool
) -> None:
    """Say why each selection changed no job.

    An unknown id is an error. So is an unknown name, if it was given as a `positional` argument and
    not with --name.
    """
    unknown: list[object] = []
    for selection in unchanged:
        if job_id := selection.get("id"):
            if job := app.sync.get(check_id(job_id)):
                scope = action.applies_to if len(selection) == 1 else "what the flags select"
                note(f"Left {job.id} as it is ({job.state}): {action.method} is for {scope}.")
            else:
                unknown.append(job_id)
        elif (name := selection.get("name")) and not _has_jobs(app, str(name)):
            if positional:
                unknown.append(name)
            else:  # A script may name jobs that have all expired.
                note(f"No job has the name {name!r}. {_SPELLING_HINT}")
        elif name and len(selection) == 1:
            note(f"Left {name} as it is: {action.method} is for {action.applies_to}.")
    if unknown:
        raise InvalidArguments(f"There is no job {', '.join(map(repr, unknown))}.")


def _has_jobs(app: Scheduler, name: str) -> bool:
    return bool(app.sync.page(name=name, limit=1, brief=True).jobs)


def _set_paused(paused: bool, words: list[str] | None, flags: Mapping[str, Any]) -> None:
    names = [*(words or ()), *(flags["names"] or ())]
    if not names:
        raise typer.BadParameter("Give at least one job name.")
    changed = {check_name(name): 0 for name in names}
    with connected(flags["app"]) as app:
        served = {name for worker in app.sync.workers() for name in worker.names}
        for name in changed:
            changed[name] = (app.sync.pause if paused else app.sync.resume)(name)
            if paused and name not in served and not _has_jobs(app, name):
                note(f'No job or live worker has the name "{name}". {_SPELLING_HINT}')
    if flags["as_json"]:
        print_json({"changed": sum(changed.values())})
        return
    verb, idle = ("Paused", "was paused already") if paused else ("Resumed", "was not paused")
    for name, count in changed.items():
        say(f"{verb} {name}." if count else f"{name} {idle}.")
