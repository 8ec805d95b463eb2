"""The commands for the whole deployment: `scheduler stats`, `workers`, `check` and `shard`."""

from datetime import datetime
from typing import Annotated

import typer

from scheduler.cli.audit import audited
from scheduler.cli.loading import connected, open_app
from scheduler.cli.options import AppOption, JsonOption
from scheduler.cli.output import (
    PERCENTILES,
    STYLES,
    Cell,
    counted,
    lasting,
    note,
    percentiles,
    print_json,
    print_table,
    say,
    styled,
)
from scheduler.cli.progress import working
from scheduler.errors import SchedulerError, Unavailable
from scheduler.model.job import UNFINISHED, State
from scheduler.model.stats import Finding, Stats
from scheduler.settings import load_settings
from scheduler.when.formatting import relative, span

# The columns of these states are left out while they are empty, so that the table fits a terminal.
_RARE_STATES = (State.WAITING, State.CANCELLED)


def stats(
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Leave out ended jobs, which is faster.")
    ] = False,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Count the jobs of each name by state, with their run times and failing schedules."""
    with connected(app) as scheduler, working("Counting"):
        try:
            by_name = scheduler.sync.stats(ended=not unfinished)
        except Unavailable as error:
            raise Unavailable(
                f"{error}\nIf it is up and holds millions of jobs, add --unfinished, "
                "or raise SCHEDULER_OPERATION_TIMEOUT."
            ) from None
    if as_json:
        print_json({name: one.to_dict() for name, one in by_name.items()})
    elif not by_name:
        note("No jobs found.")
    else:
        now = scheduler.clock.now()
        states = tuple(
            state
            for state in (UNFINISHED if unfinished else State)
            if state not in _RARE_STATES or any(getattr(one, state) for one in by_name.values())
        )
        counts = [state.upper() for state in states]
        rows = (_stats_row(name, one, states, now) for name, one in by_name.items())
        print_table(("NAME", *counts, "OLDEST DUE", "LAST SUCCESS"), rows, numbers=counts)
        _print_timings_and_failing_schedules(by_name)


def _print_timings_and_failing_schedules(by_name: dict[str, Stats]) -> None:
    if rows := [(name, *cells) for name, one in by_name.items() if any(cells := percentiles(one))]:
        say("")
        print_table(("IN THE LAST HOUR", *PERCENTILES), rows, numbers=PERCENTILES)
    if failing := {name: n for name, one in by_name.items() if (n := one.failing_schedules)}:
        say("")
        for name, count in failing.items():
            say(f"{name} has {counted(count, 'schedule')} whose last run failed.")


def _stats_row(name: str, one: Stats, states: tuple[State, ...], now: datetime) -> list[Cell]:
    counts = [(state, getattr(one, state)) for state in states]
    return [
        (f"{name} (paused)", "yellow") if one.paused else name,
        *((f"{count:,}", STYLES.get(state, "") if count else "dim") for state, count in counts),
        lasting(one.oldest_due_age),
        relative(one.last_success_at, now),
    ]


def workers(as_json: JsonOption = False, app: AppOption = None) -> None:
    """List the live workers, with their names and load."""
    with connected(app) as scheduler:
        live, now = scheduler.sync.workers(), scheduler.clock.now()
    if as_json:
        print_json([worker.to_dict() for worker in live])
    elif not live:
        note("No worker is live. Start one with: scheduler worker")
    else:
        rows = (
            (
                (f"{worker.id} (paused)", "yellow") if worker.paused else worker.id,
                f"{worker.running}/{worker.max_concurrency}",
                span(now - worker.started_at),
                relative(worker.seen_at, now),
                ", ".join(worker.names),
            )
            for worker in live
        )
        print_table(("ID", "RUNNING", "UP", "SEEN", "NAMES"), rows, numbers=["RUNNING"])


def check(
    strict: Annotated[bool, typer.Option("--strict", help="Fail on a warning too.")] = False,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Check settings, definitions, the database and workers. Exits with 1 on an error."""
    with working("Checking"):
        findings = _findings(app)
    if as_json:
        print_json([finding.to_dict() for finding in findings])
    else:
        rows = ((styled(one.level), one.topic, one.message) for one in findings)
        print_table(("RESULT", "TOPIC", "FINDING"), rows)
    if any(one.level == "error" or (strict and one.level == "warning") for one in findings):
        raise typer.Exit(1)


def _findings(spec: str | None) -> list[Finding]:
    topic = "settings"
    try:
        load_settings()
        topic = "definitions"
        app = open_app(spec)
    except SchedulerError as error:
        return [Finding("error", topic, " ".join(str(error).split("\n")))]
    return [Finding("ok", "settings", "All are valid."), *app.sync.check()]


def shard(
    places: Annotated[
        list[str] | None,
        typer.Option("--place", metavar="NAME=SHARD", help="Move a name's jobs. May be repeated."),
    ] = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Shard the jobs collection by name. Safe to repeat."""
    place = _read_places(places or [])
    with (
        connected(app) as scheduler,
        audited(scheduler, "shard", {"place": place}) as log_changed,
        working("Sharding"),
    ):
        changed = scheduler.sync.shard(place=place)
        log_changed(changed + len(place))
    where = f"{scheduler.settings.database_name}.{scheduler.settings.collection}"
    if as_json:
        print_json({"collection": where, "changed": changed, "placed": place})
        return
    say(f"Sharded {where} by name." if changed else f"{where} was sharded already.")
    for name, target in place.items():
        say(f"{name} is on {target}.")


def _read_places(places: list[str]) -> dict[str, str]:
    place: dict[str, str] = {}
    for given in places:
        name, _, target = given.rpartition("=")
        if not name or not target:
            raise typer.BadParameter(f"--place takes NAME=SHARD, not {given!r:.80}.")
        if place.setdefault(name, target) != target:
            raise typer.BadParameter(f"{name!r:.80} is placed twice. A name lives on one shard.")
    return place
