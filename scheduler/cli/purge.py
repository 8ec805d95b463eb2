"""`scheduler purge`: removes the jobs of names that no worker defines."""

from typing import Annotated

import typer

from scheduler.app import Scheduler
from scheduler.cli.audit import audited
from scheduler.cli.change import Yes, confirm
from scheduler.cli.loading import connected
from scheduler.cli.options import AppOption, JsonOption
from scheduler.cli.output import counted, note, print_json, print_table, say
from scheduler.cli.progress import working
from scheduler.client.purge import DEFAULT_GRACE
from scheduler.model.selector import MAX_NAMES
from scheduler.model.stats import PurgeReport
from scheduler.store.query import chunks


def purge(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and remove nothing.")] = False,
    grace: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="Leave names that had a worker or were used within this time."
        ),
    ] = DEFAULT_GRACE,
    names: Annotated[
        list[str] | None, typer.Option("--name", metavar="NAME", help="Look only at this name.")
    ] = None,
    yes: Yes = False,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Delete the jobs of names that no worker defines. Asks first."""
    with connected(app) as scheduler:
        with working("Counting"):
            report = scheduler.sync.purge(dry_run=True, grace=grace, name=names or None)
        if not dry_run:
            if report.removed and not yes:
                for name, count in report.removed.items():
                    note(f"{name!r}: {counted(count)}")
                confirm(scheduler, "remove {jobs} from {where} for good", report.total)
            report = _remove(scheduler, report, grace)
    if as_json:
        print_json(report.to_dict())
        return
    if report.removed:
        rows = [(name, f"{count:,}") for name, count in report.removed.items()]
        print_table(("NAME", "JOBS"), rows, numbers=("JOBS",))
    say(f"{'Would remove' if dry_run else 'Removed'} {counted(report.total)}.")
    for name, reason in report.kept.items():
        note(f"Left {name!r}. {reason}")


def _remove(app: Scheduler, plan: PurgeReport, grace: str) -> PurgeReport:
    """Purge no name but those that the question has listed."""
    names, kept = list(plan.removed), dict(plan.kept)
    removed: dict[str, int] = {}
    with (
        audited(app, "purge", {"name": names, "grace": grace}) as log_changed,
        working("Purging", plan.total) as work,
    ):

        def advance(in_this_call: int) -> None:
            work.done = sum(removed.values()) + in_this_call
            log_changed(work.done)

        for some in chunks(names, MAX_NAMES):
            report = app.sync.purge(grace=grace, name=some, progress=advance)
            removed |= report.removed
            kept |= report.kept
    return PurgeReport(removed, kept, dry_run=False)
