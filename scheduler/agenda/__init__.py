"""Copies the jobs of an Agenda collection into the scheduler's."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from typing import TypedDict, Unpack

from scheduler.agenda.copier import Copier
from scheduler.agenda.document import repeats
from scheduler.agenda.report import Finding, ImportReport, record_activity
from scheduler.agenda.translate import Rules
from scheduler.agenda.versions import read_version
from scheduler.app import Scheduler
from scheduler.blocking import run_blocking
from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_flag, check_keywords, check_name
from scheduler.runtime import Calls
from scheduler.store import agenda, definitions
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store
from scheduler.when import parse_zone

__all__ = ["Finding", "ImportOptions", "ImportReport", "import_agenda", "import_agenda_sync"]


class ImportOptions(TypedDict, total=False):
    """The keyword options of `import_agenda` and `import_agenda_sync`. All are optional.

    Attributes:
        database: The database of Agenda's collection. The default is the one in `url`, or else
            the app's.
        url: The URL of Agenda's MongoDB server. The default is the app's server.
        names: Copy only the jobs with these names in Agenda. `*` matches any text.
        exclude: Leave out the jobs with these names in Agenda. `*` matches any text.
        rename: Maps a name in Agenda to the name of the copies. Other options take the old name.
        keys: Maps a name to the field of `data` that becomes the `key` of its schedules.
        wrap: The handler's argument that gets `data` when that is not an object.
        timezone: The IANA zone of Agenda's server, for `repeatAt` and schedules that have no
            zone. The default is the `timezone` setting.
        agenda_version: What ran the jobs last: 4, 5, 6, "hokify" or "pulse". Without it, a
            schedule is refused if its times depend on a version that its document does not show.
        dry_run: Only report what would be copied, and write nothing.
        on_progress: Called after each page with how many documents have been read, and about
            how many there are.
    """

    database: str | None
    url: str | None
    names: Iterable[str] | str | None
    exclude: Iterable[str] | str | None
    rename: Mapping[str, str] | None
    keys: Mapping[str, str] | None
    wrap: str | None
    timezone: str | None
    agenda_version: int | str | None
    dry_run: bool
    on_progress: Callable[[int, int], object] | None


async def import_agenda(
    app: Scheduler, source: str = "agendaJobs", **options: Unpack[ImportOptions]
) -> ImportReport:
    """Copy the jobs of Agenda 4 to 6, `@hokify/agenda` or Pulse into the app, with their ids.

    Agenda's collection is only read, and the import is safe to repeat. Stop Agenda first, or jobs
    may run on both sides. A job that cannot be copied raises nothing: the report lists it.

    Args:
        app: The scheduler that gets the jobs.
        source: The name of Agenda's collection.
        **options: Where the collection is (`database`, `url`), which jobs to copy (`names`,
            `exclude`), how to translate them (`rename`, `keys`, `wrap`, `timezone`,
            `agenda_version`), `dry_run` and `on_progress`. `ImportOptions` describes each.

    Returns:
        What was copied, what was not, and why.

    Raises:
        InvalidArguments: An option is unknown or wrong, or `source` does not exist or is the
            scheduler's own collection.
        InvalidSchedule: `timezone` is not an IANA zone.
        InvalidSettings: The app's collection belongs to another program.
        Unavailable: MongoDB did not answer in time. Repeat the import to finish it.
        Refused: MongoDB refused a command, for example because of a missing role.
    """
    return await _Import(app, options, blocking=False).run(source)


def import_agenda_sync(
    app: Scheduler, source: str = "agendaJobs", **options: Unpack[ImportOptions]
) -> ImportReport:
    """The blocking form of `import_agenda`, with the same arguments, result and errors."""
    return run_blocking(_Import(app, options, blocking=True).run(source))


class _Import(Calls):
    """One import: checks the options, then reads Agenda's collection page by page."""

    def __init__(self, app: Scheduler, options: ImportOptions, *, blocking: bool) -> None:
        super().__init__(app._runtime, blocking=blocking)
        check_keywords(options, ImportOptions.__optional_keys__)
        self._options = options
        self._names = None if (names := options.get("names")) is None else _patterns(names)
        self._exclude = _patterns(options.get("exclude") or ())
        self._rename = {old: check_name(new) for old, new in (options.get("rename") or {}).items()}
        self._keys = options.get("keys") or {}
        self._zone = parse_zone(zone).key if (zone := options.get("timezone")) is not None else None
        version = options.get("agenda_version")
        self._version = None if version is None else read_version(version)
        self._report = ImportReport(check_flag(options.get("dry_run", False), "dry_run"))
        self._unmatched = {*(self._names or ()), *self._exclude, *self._rename, *self._keys}
        self._repeats_once: dict[str, bool] = {}

    async def run(self, collection: str) -> ImportReport:
        # Later errors quote these two names, and a URL may hold a password.
        if "://" in f"{collection} {self._options.get('database')}":
            raise InvalidArguments(
                "A URL goes in --from-url (url= in Python). --from takes the collection's name, "
                "and --from-database the database's."
            )
        runtime, report = self._runtime, self._report
        store = await self._helper_store(agenda.HELPER)
        async with self._open(store, collection) as source:
            await source.check_against(store)
            if not report.dry_run:
                await self._write_store()
            keep_of = await definitions.keep_of(
                store, runtime.registry.specs, runtime.settings.keep
            )

            async def rules_for(document: Document, copied_as: str | None) -> Rules:
                return await self._rules(source, keep_of, document, copied_as)

            copier = Copier(store, runtime.registry.specs, rules_for, report)
            on_progress, total = self._options.get("on_progress"), await source.size()
            async for page in source.pages():
                selected, now = list(filter(self._selects, page)), runtime.clock.now()
                for document in selected:
                    record_activity(report, document, now)
                await copier.copy(selected)
                report.read += len(page)
                report.unselected += len(page) - len(selected)
                if on_progress:
                    on_progress(report.read, max(total, report.read))
        report.refused, report.refusals = copier.refusals.count, copier.refusals.listed()
        report.notes, report.warnings = copier.notes.listed(), self._warnings()
        return report

    @asynccontextmanager
    async def _open(self, store: Store, collection: str) -> AsyncIterator[agenda.Source]:
        url, database = self._options.get("url"), self._options.get("database")
        if url is None:
            yield agenda.Source(store, database, collection)
            return
        async with agenda.connect(self._runtime.settings, url, blocking=self._blocking) as other:
            yield agenda.Source(other, database, collection)

    def _selects(self, document: Document) -> bool:
        name = str(document.get("name"))
        wanted, unwanted = (
            [one for one in patterns if name == one or fnmatchcase(name, one)]
            for patterns in (self._names or (), self._exclude)
        )
        self._unmatched -= {name, *wanted, *unwanted}
        return (self._names is None or bool(wanted)) and not unwanted

    async def _rules(
        self,
        source: agenda.Source,
        keep_of: definitions.KeepOf,
        document: Document,
        copied_as: str | None,
    ) -> Rules:
        old = name if isinstance(name := document.get("name"), str) else ""
        name = copied_as or self._rename.get(old, old)
        keyless = False
        if repeats(document) and document.get("type") != "single" and not document.get("data"):
            spec = self._runtime.registry.specs.get(name)
            if old not in self._repeats_once:
                self._repeats_once[old] = await source.repeats_once(old)
            keyless = self._repeats_once[old] or bool(spec and spec.schedule)
        return Rules(
            name,
            keep=keep_of(name),
            default_zone=self._runtime.settings.timezone,
            server_zone=self._zone,
            version=self._version,
            wrap=self._options.get("wrap"),
            key_field=self._keys.get(old),
            keyless=keyless,
        )

    def _warnings(self) -> list[str]:
        warnings = [f"No job in Agenda is named {name!r}." for name in sorted(self._unmatched)]
        if at := self._report.agenda_active_at:
            warnings.append(
                f"Agenda seems to be still running: it locked or ran a job at {at:%H:%M:%S} UTC. "
                "Jobs may run on both sides. Stop it, and repeat the import before workers start."
            )
        return warnings


def _patterns(given: Iterable[str] | str) -> list[str]:
    return [check_name(one) for one in ([given] if isinstance(given, str) else given)]
