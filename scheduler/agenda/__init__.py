"""Takes over the jobs of an Agenda 5 or 6 collection."""

from scheduler.agenda.importing import ImportOptions, import_agenda, import_agenda_sync
from scheduler.agenda.report import Finding, ImportReport

__all__ = ["Finding", "ImportOptions", "ImportReport", "import_agenda", "import_agenda_sync"]
