"""`scheduler import-agenda`: the command line of `scheduler.agenda`."""

from contextlib import nullcontext
from typing import Annotated

import typer

from scheduler.agenda import Finding, ImportReport, import_agenda_sync
from scheduler.cli.audit import audited
from scheduler.cli.loading import connected
from scheduler.cli.options import AppOption, JsonOption, split_commas
from scheduler.cli.output import note, print_json, say
from scheduler.cli.progress import working
from scheduler.errors import InvalidArguments

_SHOWN_IDS = 5


def import_agenda(
    source: Annotated[
        str, typer.Option("--from", metavar="COLLECTION", help="Agenda's collection.")
    ] = "agendaJobs",
    database: Annotated[
        str | None,
        typer.Option("--from-database", metavar="NAME", help="Its database. Default: the app's."),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--from-url", metavar="URL", envvar="AGENDA_URL", help="Its server. Default: the app's."
        ),
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option("--names", "--name", metavar="A,B*", help="Only these of Agenda's names."),
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="A,B*", help="All but these names.")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a job. May be repeated.")
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FIELD", help="Key a name's schedules by a field of their data."),
    ] = None,
    wrap: Annotated[
        str | None,
        typer.Option(metavar="ARGUMENT", help="The argument for data that is not an object."),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="The zone of Agenda's server. Default: the setting."),
    ] = None,
    agenda_version: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="What ran the jobs last: 4, 5, 6, hokify or pulse."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, and write nothing.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if a job is not carried over.")
    ] = False,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Copy the jobs of Agenda 4 to 6, or of a fork. Safe to repeat; the source is only read."""
    renames, keys = (
        _read_pairs(rename, "--rename", "OLD=NEW"),
        _read_pairs(key, "--key", "NAME=FIELD"),
    )
    logged = {"source": source, "database": database, "name": names, "exclude": exclude}
    with (
        connected(app) as scheduler,
        nullcontext() if dry_run else audited(scheduler, "import-agenda", logged) as log_changed,
        working("Reading" if dry_run else "Importing") as work,
    ):

        def advance(read: int, total: int) -> None:
            work.done, work.total = read, total

        report = import_agenda_sync(
            scheduler,
            source,
            database=database,
            url=url,
            names=split_commas(names) if names else None,
            exclude=split_commas(exclude or []),
            rename=renames,
            keys=keys,
            wrap=wrap,
            timezone=timezone,
            agenda_version=agenda_version,
            dry_run=dry_run,
            on_progress=advance,
        )
        if log_changed:
            log_changed(report.imported + report.updated)
    if as_json:
        print_json(report.to_dict())
    else:
        for line in _report_lines(report):
            say(line)
    for warning in report.warnings:
        note(f"Warning: {warning}")
    if strict and report.refused:
        raise typer.Exit(1)


def _read_pairs(given: list[str] | None, option: str, form: str) -> dict[str, str]:
    pairs = {}
    for pair in given or ():
        left, _, right = pair.rpartition("=")
        if not left or not right:
            raise InvalidArguments(f"{option} takes {form}, not {pair!r:.80}.")
        pairs[left] = right
    return pairs


def _report_lines(report: ImportReport) -> list[str]:
    kinds = ", ".join(f"{count:,} {state}" for state, count in sorted(report.states.items()))
    counts = {
        "Would import" if report.dry_run else "Imported": report.imported,
        "Would update" if report.dry_run else "Updated": report.updated,
        "Already imported": report.unchanged,
        "Not selected": report.unselected,
        "Not carried over": report.refused,
    }
    first, *others = (f"{label}: {count:,}" for label, count in counts.items())
    lines = [f"{first} ({kinds}; {report.schedules:,} recurring)" if kinds else first]
    lines += [line for line in others if not line.endswith(": 0")]
    lines += _section("Carried over, with a note", report.notes)
    lines += _section("Not carried over", report.refusals)
    return [*lines, "", "This was a dry run: nothing was written."] if report.dry_run else lines


def _section(title: str, findings: list[Finding]) -> list[str]:
    lines = ["", title] if findings else []
    for finding in findings:
        shown = finding.ids[:_SHOWN_IDS]
        more = finding.count - len(shown)
        ids = ", ".join(shown) + (f" and {more:,} more (see --json)" if more else "")
        lines += [f"  {finding.name}: {finding.reason}", f"    {ids}"]
    return lines
