"""The commands that control how workers take jobs: `scheduler pause`, `override` and the like."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer

from scheduler.app import Scheduler
from scheduler.cli.audit import audited
from scheduler.cli.change import has_jobs
from scheduler.cli.job_options import given_flags
from scheduler.cli.loading import connected
from scheduler.cli.options import COMMON_FLAGS, AppOption, JsonOption, Name, with_flags
from scheduler.cli.output import note, print_json, print_table, say
from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_name
from scheduler.model.overrides import Override

Targets = Annotated[
    list[str] | None, typer.Argument(metavar="NAME|WORKER", help="Job names, or workers' ids.")
]
_TARGET_FLAGS = {
    "names": Annotated[list[str] | None, typer.Option("--name", metavar="NAME", help="A name.")],
    "workers": Annotated[
        list[str] | None, typer.Option("--worker", metavar="ID", help="A live worker.")
    ],
}
_WORKER_ID = re.compile(r".+-[0-9]+-[0-9a-f]{6}")


@with_flags(_TARGET_FLAGS, COMMON_FLAGS)
def pause(words: Targets = None, **flags: Any) -> None:
    """Have every worker start no more jobs of a name, or one worker start no more jobs."""
    _set_paused("pause", words or [], flags)


@with_flags(_TARGET_FLAGS, COMMON_FLAGS)
def resume(words: Targets = None, **flags: Any) -> None:
    """Undo pause."""
    _set_paused("resume", words or [], flags)


def _set_paused(method: str, words: list[str], flags: Mapping[str, Any]) -> None:
    if not (words or flags["names"] or flags["workers"]):
        raise typer.BadParameter("Give at least one job name, or a worker's id.")
    pausing = method == "pause"
    done, idle = ("Paused", "was paused already") if pausing else ("Resumed", "was not paused")
    total = 0
    with connected(flags["app"]) as app:
        for kind, target in _targets(app, words, flags):
            with audited(app, method, {kind: target}) as log_changed:
                log_changed(changed := getattr(app.sync, method)(**{kind: target}))
            total += changed
            if not flags["as_json"]:
                say(f"{done} the {kind} {target}." if changed else f"The {kind} {target} {idle}.")
            if pausing and kind == "name" and not _is_in_use(app, target):
                note(
                    f"{target!r} has no jobs and no live worker, so the pause holds back only jobs "
                    f"that get this name later. To undo it: scheduler resume {shlex.quote(target)}"
                )
    if flags["as_json"]:
        print_json({"changed": total})


def _targets(app: Scheduler, words: list[str], flags: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each target as ("worker", id) or ("name", name). Names are checked before any change."""
    paused = app.sync.paused()
    workers, names = list(flags["workers"] or ()), list(flags["names"] or ())
    for word in words:
        is_worker = word not in paused and is_worker_id(app, word.strip())
        (workers if is_worker else names).append(word)
    targets = [
        *(("worker", id.strip()) for id in workers),
        *(("name", check_name(name if name in paused else name.strip())) for name in names),
    ]
    return list(dict.fromkeys(targets))


def is_worker_id(app: Scheduler, word: str) -> bool:
    """Whether a word means a worker, also one that has stopped, and not a job name."""
    return bool(_WORKER_ID.fullmatch(word)) and not _is_in_use(app, word)


def _is_in_use(app: Scheduler, name: str) -> bool:
    return has_jobs(app, name) or any(name in worker.names for worker in app.sync.workers())


@with_flags(COMMON_FLAGS)
def override(
    name: Name,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", help="The most at once in each worker.")
    ] = None,
    global_limit: Annotated[
        int | None, typer.Option(metavar="N", help="The most at once across all workers.")
    ] = None,
    rate_limit: Annotated[
        str | None, typer.Option(metavar="RATE", help='The most starts, such as "100/minute".')
    ] = None,
    **flags: Any,
) -> None:
    """Give a name other limits than its code has, on every worker, until clear-override."""
    values: dict[str, Any] = {
        "concurrency": concurrency,
        "global_limit": global_limit,
        "rate_limit": rate_limit,
    }
    if not (given := given_flags(values)):
        raise typer.BadParameter("Give --concurrency, --global-limit or --rate-limit.")
    with connected(flags["app"]) as app:
        with audited(app, "override", {"name": name, **given}) as log_changed:
            log_changed(changed := app.sync.override(name, **given))
        if flags["as_json"]:
            print_json({"changed": changed})
        else:
            say(
                f"Overrode the limits of {name}."
                if changed
                else f"{name} had these limits already."
            )
            _print_limits(app, [name], overridden_only=True)


def overrides(as_json: JsonOption = False, app: AppOption = None) -> None:
    """List the limits that are overridden, beside those of the code."""
    with connected(app) as scheduler:
        by_name = scheduler.sync.overrides()
        if as_json:
            print_json({name: one.to_dict() for name, one in by_name.items()})
        elif by_name:
            _print_limits(scheduler, by_name, overridden_only=True)
        else:
            note("No limit is overridden.")


@with_flags(COMMON_FLAGS)
def limits(name: Name, **flags: Any) -> None:
    """Show a name's limits in the code, as workers have published them, and its override."""
    with connected(flags["app"]) as app:
        if not (code := app.sync.limits(name)):
            raise InvalidArguments(f"No worker has published limits for {name!r}.")
        if flags["as_json"]:
            one = app.sync.overrides().get(name)
            print_json({"code": code.to_dict(), "override": one and one.to_dict()})
        else:
            _print_limits(app, [name], overridden_only=False)


def _print_limits(app: Scheduler, names: Iterable[str], overridden_only: bool) -> None:
    by_name, rows = app.sync.overrides(), []
    for name in names:
        code = app.sync.limits(name)
        for word, value in by_name.get(name, Override()).to_dict().items():
            if value or not overridden_only:
                declared = (getattr(code, word) or "none") if code else "unknown"
                argument = getattr(code, f"{word}_per", None)
                per = f" per {argument}" if argument else ""
                rows.append((name, word, f"{value}{per}" if value else "", f"{declared}{per}"))
    print_table(("NAME", "LIMIT", "OVERRIDE", "IN THE CODE"), rows)


@with_flags(COMMON_FLAGS)
def clear_override(name: Name, **flags: Any) -> None:
    """Give a name the limits of its code again."""
    with connected(flags["app"]) as app, audited(app, "clear-override", {"name": name}) as log:
        log(changed := app.sync.clear_override(name))
    if flags["as_json"]:
        print_json({"changed": changed})
    else:
        say(f"{name} has the limits of its code again." if changed else f"{name} had no override.")
