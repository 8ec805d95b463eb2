"""The commands that change jobs."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli import options
from scheduler.cli.common import AppOption, connected
from scheduler.cli.enqueue import Moment, Timezone
from scheduler.cli.output import JsonOption, counted, note, print_json, say, working
from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.checks import check_name
from scheduler.model.job import State
from scheduler.model.selector import Selection, read_strict_selector

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Only remove ever does.")]
JobNames = Annotated[list[str] | None, typer.Argument(metavar="NAME", help="Job names.")]


@dataclass(frozen=True)
class Action:
    call: str
    done: str
    touches: str
    help: str
    empties: tuple[State, ...] = ()
    """The states that the jobs leave, by which progress is counted."""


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
    ),
    Action("trigger", "Triggered", "live schedules", "Give schedules one extra run now."),
    Action("disable", "Disabled", "unfinished jobs that are enabled", "Hold jobs' later runs."),
    Action("enable", "Enabled", "unfinished jobs that are disabled", "Undo disable."),
    Action(
        "remove",
        "Removed",
        "jobs that are not yet being removed",
        "Delete jobs for good. Asks first, unless they are given by id.",
        tuple(State),
    ),
)
_EXACT = "Check its spelling: a name is matched whole, with no * or comma list."
_RESCHEDULE = Action("reschedule", "Rescheduled", "unfinished jobs", "")


def command_for(action: Action) -> Callable[..., None]:
    def command(
        context: typer.Context,
        words: options.Words = None,
        ids: options.Ids = None,
        names: options.Names = None,
        key: options.Key = None,
        states: options.States = None,
        data: options.Data = None,
        failing: options.Failing = False,
        recurring: options.Recurring = False,
        yes: Yes = False,
        as_json: JsonOption = False,
        app: AppOption = None,
    ) -> None:
        _apply(context, action)

    command.__doc__ = action.help
    return command


def reschedule(
    context: typer.Context,
    when: Moment,
    words: options.Words = None,
    ids: options.Ids = None,
    names: options.Names = None,
    key: options.Key = None,
    states: options.States = None,
    data: options.Data = None,
    failing: options.Failing = False,
    recurring: options.Recurring = False,
    timezone: Timezone = None,
    yes: Yes = False,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Move jobs' next run."""
    if words and options.are_ids(when):  # "reschedule ID WHEN" is as natural.
        context.params["words"], when = [when, *words[:-1]], words[-1]
    _apply(context, _RESCHEDULE, when=when, timezone=timezone)


def pause(
    words: JobNames = None,
    names: options.Names = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Have every worker start no more jobs of a name."""
    _set_paused(True, [*(words or ()), *(names or ())], as_json, app)


def resume(
    words: JobNames = None,
    names: options.Names = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Undo pause."""
    _set_paused(False, [*(words or ()), *(names or ())], as_json, app)


def _apply(context: typer.Context, action: Action, **arguments: Any) -> None:
    given, selections = context.params, options.read_selections(context)
    if selections == [{}]:
        context.fail("Say which jobs: by id, by name, or with a flag such as --state failed.")
    for selection in selections:
        read_strict_selector(selection)
    with connected(given["app"]) as app:
        agreed = True
        if action.call == "remove" and not given["yes"] and "id" not in selections[0]:
            agreed = _confirm(app, selections)
        call = partial(getattr(app.sync, action.call), **arguments)
        left = partial(_count, app, selections, action.empties) if action.empties else None
        try:
            with working(action.call.capitalize(), left):
                counts = [call(**selection) if agreed else 0 for selection in selections]
        except KeyboardInterrupt:
            note("Interrupted. Some jobs may have changed: run it again for the rest.")
            raise
        if given["as_json"]:
            print_json({"changed": sum(counts)})
        else:
            say(f"{action.done} {counted(sum(counts))}.")
        untouched = [one for one, count in zip(selections, counts, strict=True) if not count]
        _account_for(app, action, untouched, by_word=bool(given["words"]))


def _count(app: Scheduler, selections: list[Selection], states: tuple[State, ...]) -> int:
    total = 0
    for selection in selections:
        if among := [state for state in states if state in (selection.get("state") or states)]:
            total += app.sync.count(**selection | {"state": among})
    return total


def _confirm(app: Scheduler, selections: list[Selection]) -> bool:
    with working("Counting"):
        count = _count(app, selections, tuple(State))
    if not count:
        return False  # Any that arrive from here on were not agreed to.
    if not sys.stdin.isatty():
        raise SchedulerError(f"This would remove {counted(count)} for good. Add --yes to do so.")
    where = f"{app.settings.database_name}.{app.settings.collection}"
    typer.confirm(f"Remove {counted(count)} from {where} for good?", abort=True, err=True)
    return True


def _account_for(app: Scheduler, action: Action, untouched: list[Selection], by_word: bool) -> None:
    """Say why a job was left alone. An id or a word that stands for no job is an error."""
    unknown: list[object] = []
    for selection in untouched:
        if job_id := selection.get("id"):
            if job := app.sync.get(job_id):
                scope = action.touches if len(selection) == 1 else "what the flags select"
                note(f"Left {job.id} as it is ({job.state}): {action.call} is for {scope}.")
            else:
                unknown.append(job_id)
        elif (name := selection.get("name")) and not _has_jobs(app, str(name)):
            if by_word:
                unknown.append(name)
            else:  # A script may name jobs that have all expired.
                note(f"No job has the name {name!r}. {_EXACT}")
        elif name and len(selection) == 1:
            note(f"Left {name} as it is: {action.call} is for {action.touches}.")
    if unknown:
        raise InvalidArguments(f"There is no job {', '.join(map(repr, unknown))}.")


def _has_jobs(app: Scheduler, name: str) -> bool:
    return bool(app.sync.page(name=name, limit=1, brief=True).jobs)


def _set_paused(paused: bool, names: list[str], as_json: bool, spec: str | None) -> None:
    if not names:
        raise typer.BadParameter("Give at least one job name.")
    changed = {check_name(name): 0 for name in names}
    with connected(spec) as app:
        served = {name for worker in app.sync.workers() for name in worker.names}
        for name in changed:
            changed[name] = (app.sync.pause if paused else app.sync.resume)(name)
            if paused and name not in served and not _has_jobs(app, name):
                note(f'No job or live worker has the name "{name}". {_EXACT}')
    if as_json:
        print_json({"changed": sum(changed.values())})
        return
    verb, idle = ("Paused", "was paused already") if paused else ("Resumed", "was not paused")
    for name, count in changed.items():
        say(f"{verb} {name}." if count else f"{name} {idle}.")
