"""What the commands that change selected jobs share: ask, show progress, log, and report."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.audit import audited
from scheduler.cli.loading import connected
from scheduler.cli.output import counted, note, print_json, say
from scheduler.cli.progress import working
from scheduler.cli.selection import Selection, flag_of, in_states, one_by_one, read_selection
from scheduler.client.query import MAX_PAGE
from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.job import Job, State
from scheduler.model.selector import MAX_IDS, read_strict_selector
from scheduler.store.query import chunks

Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Do not ask. Only remove, purge, rerun and update ask.")
]
_SPELLING_HINT = "Check its spelling: a name is matched whole, with no * or comma list."


@dataclass(frozen=True)
class Action:
    """One of the app's calls that change selected jobs, and the words to report it in."""

    method: str
    report: str
    """The result, with {jobs} in place of "2 jobs"."""
    applies_to: str
    """Which jobs the call changes, to explain why a job was left unchanged."""
    question: str | None = None
    """What to ask first, unless the jobs are given by id."""
    states: tuple[State, ...] = tuple(State)
    """The states of the jobs that the question counts."""
    in_one_call: bool = False
    """Set where one wrong job must refuse the whole change. Otherwise each id or name gets its own
    call, whose count tells whether it changed."""
    remark: Callable[[Job], str | None] = lambda job: None
    """What else to say of a job that was given by id and changed. It gets the job as it was."""
    caveat: Callable[[Scheduler, Selection], str | None] = lambda app, selection: None
    """What else to say of the whole selection, once something has changed."""
    reason: Callable[[Scheduler, Job], str | None] = lambda app, job: None
    """Why a job was left unchanged, where `applies_to` is not the best answer."""

    @property
    def command(self) -> str:
        return self.method.replace("_", "-")


def apply(
    context: typer.Context,
    action: Action,
    words: list[str] | None,
    flags: Mapping[str, Any],
    *arguments: Any,
    logged: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:
    """Call the action's method with `arguments` and `options` on the selected jobs.

    The audit log gets the selection, the `options` and what is in `logged`.
    """
    if not (selection := read_selection(words, flags)):
        context.fail("Say which jobs: by id, by name, or with a flag such as --state failed.")
    read_strict_selector(selection)
    details = {word: one for word, one in {**(logged or {}), **options}.items() if one}
    asks = action.question and not flags["yes"] and "id" not in selection
    parts = one_by_one(selection)
    with connected(flags["app"]) as app:
        given = [
            job
            for ids in chunks(selection.get("id", ()), MAX_PAGE)
            for job in brief(app, {"id": ids})
        ]
        call = partial(getattr(app.sync, action.method), *arguments, **options)
        run = partial(_run, app, action, call, selection | details)
        if asks or action.in_one_call:
            empty = [one for one in parts if len(parts) > 1 and not _ids(app, action, one, 1)]
            counts = _run_counted(app, action, selection, run) if asks else run([selection])
            unchanged = empty if sum(counts) else parts
        else:
            counts = run(parts)
            unchanged = [one for one, count in zip(parts, counts, strict=True) if not count]

        if flags["as_json"]:
            print_json({"changed": sum(counts)})
        else:
            say(action.report.replace("{jobs}", counted(sum(counts))))
        left = {id for one in unchanged for id in one.get("id", ())}
        for job in given:
            if job.id not in left and (remark := action.remark(job)):
                note(remark)
        if sum(counts) and (caveat := action.caveat(app, selection)):
            note(caveat)
        _explain(app, action, unchanged, positional=bool(words))


def confirm(app: Scheduler, question: str, count: int) -> None:
    """Stop the command unless the user agrees. The question has {jobs} and {where}."""
    where = f"{app.settings.database_name}.{app.settings.collection}"
    question = question.format(jobs=counted(count), where=where)
    if not sys.stdin.isatty():
        raise SchedulerError(f"This would {question}. Add --yes to do so.")
    typer.confirm(f"{question[0].upper()}{question[1:]}?", abort=True, err=True)


def has_jobs(app: Scheduler, name: str) -> bool:
    return bool(app.sync.ids(name=name, limit=1))


def brief(app: Scheduler, selection: Selection) -> list[Job]:
    """The first 1,000 selected jobs, without their large fields."""
    return app.sync.page(limit=MAX_PAGE, brief=True, **selection).jobs


def _ids(app: Scheduler, action: Action, selection: Selection, limit: int | None) -> list[str]:
    narrowed = in_states(selection, action.states)
    return app.sync.ids(limit=limit, **narrowed) if narrowed else []


def _run_counted(
    app: Scheduler, action: Action, selection: Selection, run: Callable[..., list[int]]
) -> list[int]:
    """Ask with the number of the selected jobs, and change no job but those."""
    with working("Counting"):
        ids = _ids(app, action, selection, None)
    if ids:
        confirm(app, str(action.question), len(ids))
    counts = run([selection | {"id": some} for some in chunks(ids, MAX_IDS)], len(ids))
    if left := len(ids) - sum(counts):
        note(
            f"Left {left:,} of them unchanged: {action.command} is for {action.applies_to}, "
            "and they must still match."
        )
    return counts


def _run(
    app: Scheduler,
    action: Action,
    call: Callable[..., int],
    logged: Mapping[str, Any],
    selections: Sequence[Selection],
    total: int | None = None,
) -> list[int]:
    """Make the call for each selection, and return how many jobs each one changed."""
    counts: list[int] = []
    try:
        with (
            audited(app, action.command, logged) as log_changed,
            working(action.command.capitalize(), total) as work,
        ):

            def advance(before: int, in_this_call: int) -> None:
                work.done = before + in_this_call
                log_changed(work.done)

            for selection in selections:
                progress = partial(advance, work.done)
                counts.append(call(**selection, progress=progress))
                progress(counts[-1])
    except KeyboardInterrupt:
        note("Interrupted. Some jobs may have changed: run it again for the rest.")
        raise
    return counts


def _explain(app: Scheduler, action: Action, unchanged: list[Selection], positional: bool) -> None:
    """Say why each selection, of at most one id or name, changed no job.

    An unknown id is an error. So is an unknown name, if it was given as a `positional` argument and
    not with --name.
    """
    unknown: list[str] = []
    for selection in unchanged:
        (name, *_) = selection.get("name", [None])
        if "id" in selection:
            if job := app.sync.get(*selection["id"]):
                note(f"Left {job.id} as it is{_why_left(app, action, job, selection)}")
            else:
                unknown += selection["id"]
        elif name and not has_jobs(app, name):
            if positional:
                unknown.append(name)
            else:  # A script may name jobs that have all expired.
                note(f"No job has the name {name!r}. {_SPELLING_HINT}")
        elif why := _why_none_changed(app, action, selection, name):
            note(why)
    if unknown:
        raise InvalidArguments(f"There is no job {', '.join(map(repr, unknown))}.")


def _why_none_changed(
    app: Scheduler, action: Action, selection: Selection, name: str | None
) -> str | None:
    # One page, so that a search with no index does not read every job a second time.
    jobs, more = app.sync.page(limit=2, brief=True, **selection)
    if not jobs:
        flags = " and ".join(flag_of(word) for word in selection if word != "name")
        return None if more else f"No job{f' of {name}' if name else ''} matches {flags}."
    if len(jobs) == 1 and not more:
        return f"Left {name or jobs[0].id} as it is{_why_left(app, action, jobs[0], {})}"
    whose = f"the jobs of {name}" if name else "the jobs that match"
    return f"Left {whose} as they are: {action.command} is for {action.applies_to}."


def _why_left(app: Scheduler, action: Action, job: Job, selection: Selection) -> str:
    """The end of the sentence "Left the job as it is"."""
    mismatched = [
        flag_of(word)
        for word, value in selection.items()
        if word != "id" and not app.sync.count(id=job.id, **{word: value})
    ]
    if mismatched:
        return f" ({job.state}): it does not match {' or '.join(mismatched)}."
    reason = action.reason(app, job) or f"{action.command} is for {action.applies_to}."
    return f" ({'stopping' if job.stopping else job.state}): {reason}"
