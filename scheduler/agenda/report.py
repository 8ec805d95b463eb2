"""What an import did, or would do."""

from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Any

from scheduler.model.codec import to_json
from scheduler.store.mongo.driver import Document

MAX_FINDINGS = 10_000
MAX_IDS = 100_000

# A lock is live for Agenda's default lockLifetime.
_SIGNS_OF_LIFE = {
    "lockedAt": timedelta(minutes=10),
    "lastRunAt": timedelta(minutes=1),
    "lastFinishedAt": timedelta(minutes=1),
}


@dataclass(slots=True)
class Finding:
    """The jobs of one Agenda name that share a reason. `ids` may hold fewer than `count`."""

    name: str
    reason: str
    count: int = 0
    ids: list[str] = field(default_factory=list)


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


@dataclass(slots=True)
class ImportReport:
    """Each document that was read is imported, updated, unchanged, unselected or refused."""

    dry_run: bool
    read: int = 0
    imported: int = 0
    updated: int = 0
    """Copied before, changed in Agenda since, and copied again."""
    unchanged: int = 0
    unselected: int = 0
    refused: int = 0
    states: dict[str, int] = field(default_factory=dict)
    """The imported jobs by their state here."""
    schedules: int = 0
    """How many of the imported jobs repeat."""
    refusals: list[Finding] = field(default_factory=list)
    """What was not carried over, and why."""
    notes: list[Finding] = field(default_factory=list)
    """What was carried over with a difference."""
    warnings: list[str] = field(default_factory=list)
    agenda_active_at: datetime | None = None
    """When Agenda last touched a selected job, if it still seems to be running."""

    def look_for_life(self, source: Document, now: datetime) -> None:
        for sign, lasts in _SIGNS_OF_LIFE.items():
            if isinstance(at := source.get(sign), datetime) and abs(now - at) < lasts:
                self.agenda_active_at = max(at, self.agenda_active_at or at)

    def to_dict(self) -> dict[str, Any]:
        """For JSON."""
        plain: dict[str, Any] = to_json(asdict(self))
        return plain
