"""Copies one page of Agenda's documents: decides what to do with each, then writes in bulk."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from bson import ObjectId

from scheduler.agenda.document import fingerprint
from scheduler.agenda.report import Findings, ImportReport
from scheduler.agenda.translate import Rules, translate
from scheduler.errors import InvalidArguments, InvalidSchedule
from scheduler.model.codec import as_read
from scheduler.model.registry import Spec
from scheduler.store import agenda
from scheduler.store.agenda import Copy, ImportRecord, PreviousCopy
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

RulesFor = Callable[[Document, str | None], Awaitable[Rules]]
"""The rules for a document, given the name that an earlier copy of it has."""

_CHANGED_ON_BOTH_SIDES = (
    "It changed in Agenda after it was copied, and the copy has since been run, edited or removed. "
    "The copy is left as it is."
)
_KEY_TAKEN = (
    "A schedule with its name and key is here already, and a second would double its runs. "
    "That one is left as it is: check its timing, and whether it should be disabled."
)


class _Planned(NamedTuple):
    source: Document
    copy: Copy
    notes: list[str]
    before: PreviousCopy | None


class Copier:
    """Copies pages of Agenda's documents, and counts the outcomes in the report."""

    def __init__(
        self, store: Store, specs: Mapping[str, Spec], rules_for: RulesFor, report: ImportReport
    ) -> None:
        self._store = store
        self._specs = specs
        self._rules_for = rules_for
        self._report = report
        self.refusals = Findings()
        self.notes = Findings()
        self._dry_run_keys: dict[tuple[str, str], ObjectId] = {}
        """The keys that a dry run would have taken."""

    async def copy(self, page: list[Document]) -> None:
        store, report = self._store, self._report
        ids = [source["_id"] for source in page if isinstance(source["_id"], ObjectId)]
        earlier = await agenda.previous_copies(store, ids)
        plans: list[_Planned] = []
        records: list[ImportRecord] = []
        for source in page:
            before = earlier.get(source["_id"]) if isinstance(source["_id"], ObjectId) else None
            current = fingerprint(source)
            if before and before.fingerprint == current:
                report.unchanged += 1
            elif before is None or before.replaceable:
                plans += await self._plan(source, current, before)
            elif before.fingerprint is None:
                # An interrupted import wrote this copy, and it has been used since.
                report.unchanged += 1
                records.append(ImportRecord(source["_id"], before.name, current, replaces=False))
            else:
                self.refusals.add(source, _CHANGED_ON_BOTH_SIDES)
        plans = await self._with_free_keys(plans)
        if not report.dry_run:
            plans = await self._write(plans, records, earlier)
        for plan in plans:
            self._count(plan)

    async def _plan(
        self, source: Document, current: bytes, before: PreviousCopy | None
    ) -> list[_Planned]:
        rules = await self._rules_for(source, before.name if before else None)
        try:
            document, notes = translate(source, rules, self._store.clock.now())
        except (InvalidArguments, InvalidSchedule) as error:
            self.refusals.add(source, str(error))
            return []
        return [_Planned(source, Copy(document, current, before is not None), notes, before)]

    async def _with_free_keys(self, plans: list[_Planned]) -> list[_Planned]:
        """Refuse each schedule whose name and key belong to another. Return the other plans."""
        schedules = [plan.copy.document for plan in plans if "key" in plan.copy.document]
        owners = await agenda.schedule_ids(self._store, schedules)
        free = []
        for plan in plans:
            job = plan.copy.document
            # A job with no key, or whose key is its own id, cannot clash with another.
            if job.get("key") not in (None, str(job["_id"])):
                identity = job["name"], job["key"]
                claims = self._dry_run_keys if self._report.dry_run else owners
                if (owners.get(identity) or claims.setdefault(identity, job["_id"])) != job["_id"]:
                    self.refusals.add(plan.source, _KEY_TAKEN)
                    continue
            free.append(plan)
        return free

    async def _write(
        self,
        plans: list[_Planned],
        records: list[ImportRecord],
        earlier: dict[ObjectId, PreviousCopy],
    ) -> list[_Planned]:
        refused = await agenda.write(self._store, [plan.copy for plan in plans])
        for index, reason in refused.items():
            self.refusals.add(plans[index].source, reason)
        written = [plan for index, plan in enumerate(plans) if index not in refused]
        for _, (job, current, _), _, before in written:
            replaces = before is not None and before.fingerprint is not None
            records.append(ImportRecord(job["_id"], job["name"], current, replaces))
        await agenda.record(self._store, records)
        left_disabled = [
            key for key, before in earlier.items() if before.importing and before.fingerprint
        ]
        await agenda.enable_copies(self._store, left_disabled + [one.id for one in records])
        return written

    def _count(self, plan: _Planned) -> None:
        report, job = self._report, plan.copy.document
        if plan.before and plan.before.fingerprint:
            report.updated += 1
        else:
            report.imported += 1
            report.states[job["state"]] = report.states.get(job["state"], 0) + 1
            report.schedules += job["type"] == "single"
        for note in plan.notes + (self._definition_notes(job) if job["state"] == "queued" else []):
            self.notes.add(plan.source, note)

    def _definition_notes(self, job: Document) -> list[str]:
        """Where the job does not fit the app's definitions.

        The job is still copied, because the fix belongs in the user's code.
        """
        spec = self._specs.get(job["name"])
        if spec is None:
            waits = f"The app defines no job {job['name']!r}, so it waits for a worker that does."
            return [waits] if self._specs else []
        if spec.schedule and job.get("key") == "":
            return ["The code declares this schedule too. The code's timing and data will be used."]
        try:
            spec.arguments.restore(as_read(job["data"]))
        except InvalidArguments as error:
            return [f"It will fail unless the handler changes. {error}"]
        return []
