"""Where settings come from. What is written in a source is either used or refused."""

from scheduler.sources.entries import Entry, suggest
from scheduler.sources.reading import FILES, read_sources, read_variables

__all__ = ["FILES", "Entry", "read_sources", "read_variables", "suggest"]
