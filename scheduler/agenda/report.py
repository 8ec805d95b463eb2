"""What an import did, or would do."""

from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Any

from scheduler.model.codec import to_json
from scheduler.store.mongo.driver import Document

MAX_FINDINGS = 10_000
MAX_IDS = 100_000

# For how long each of these times shows that Agenda is running. Ten minutes is Agenda's default
# lockLifetime.
_ACTIVITY = {
    "lockedAt": timedelta(minutes=10),
    "lastRunAt": timedelta(minutes=1),
    "lastFinishedAt": timedelta(minutes=1),
}


@dataclass(slots=True)
class Finding:
    """The jobs of one name that were refused, or got a note, for the same reason.

    Attributes:
        name: The jobs' name in Agenda. It is `"*"` for the jobs beyond 10,000 findings.
        reason: What differs or went wrong, as a sentence.
        count: How many jobs the finding covers.
        ids: The jobs' ids. After 100,000 ids in the refusals or in the notes, a finding gets no
            more than its first one, so there may be fewer than `count`.
    """

    name: str
    reason: str
    count: int = 0
    ids: list[str] = field(default_factory=list)


@dataclass(slots=True)
class ImportReport:
    """What `import_agenda` did, or in a dry run would do.

    Each document that was read counts in exactly one of `imported`, `updated`, `unchanged`,
    `unselected` and `refused`.

    Attributes:
        dry_run: Whether this was a dry run, which writes nothing.
        read: How many documents were read from Agenda's collection.
        imported: How many jobs were copied for the first time.
        updated: How many were copied again, because Agenda changed them after an earlier import.
        unchanged: How many were copied earlier, and needed no new copy.
        unselected: How many were left out by `names` or `exclude`.
        refused: How many could not be copied.
        states: The number of imported jobs in each state, such as `{"queued": 3}`.
        schedules: How many of the imported jobs repeat.
        refusals: The jobs that could not be copied, and why.
        notes: The jobs that were copied with a difference, or do not fit the app's definitions.
        warnings: Sentences about the whole import, such as a name that matched no job.
        agenda_active_at: When Agenda last locked or ran a selected job, if that was so recent
            that Agenda seems to be still running.
    """

    dry_run: bool
    read: int = 0
    imported: int = 0
    updated: int = 0
    unchanged: int = 0
    unselected: int = 0
    refused: int = 0
    states: dict[str, int] = field(default_factory=dict)
    schedules: int = 0
    refusals: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    agenda_active_at: datetime | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the report as plain JSON values, as `scheduler import-agenda --json` does."""
        plain: dict[str, Any] = to_json(asdict(self))
        return plain


class Findings:
    """Groups jobs by name and reason. Past the limits it only counts, so memory stays bounded."""

    def __init__(self) -> None:
        self.count = 0
        self._groups: dict[tuple[str, str], Finding] = {}

    def add(self, source: Document, reason: str) -> None:
        group = f"{source.get('name')!s:.200}", reason
        if group not in self._groups and len(self._groups) >= MAX_FINDINGS:
            group = "*", "Other reasons, too many to list."
        finding = self._groups.setdefault(group, Finding(*group))
        finding.count += 1
        self.count += 1
        if self.count <= MAX_IDS or not finding.ids:
            finding.ids.append(f"{source['_id']!s:.200}")

    def listed(self) -> list[Finding]:
        return [self._groups[group] for group in sorted(self._groups)]


def record_activity(report: ImportReport, source: Document, now: datetime) -> None:
    """Note in the report if this document shows that Agenda is still running."""
    for time_field, period in _ACTIVITY.items():
        if isinstance(at := source.get(time_field), datetime) and abs(now - at) < period:
            report.agenda_active_at = max(at, report.agenda_active_at or at)
