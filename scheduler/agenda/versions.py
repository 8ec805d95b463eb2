"""The versions of Agenda and its forks: how each reads a schedule, and which wrote a document.

No document records a version, but each version saves some fields of its own, even when they are
unset. That often leaves several candidates.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from scheduler.errors import InvalidArguments
from scheduler.store.mongo.driver import Document


@dataclass(frozen=True, slots=True)
class Version:
    """The ways in which the versions give different times for the same document."""

    word: str
    """What the user types to name it."""
    title: str
    dates: Literal["day", "minute", "exact", "ignored"]
    """How it reads `startDate` and `endDate`. "day" and "minute" apply only to cron lines."""
    alias_is_interval: bool = False
    """Whether it finds the unit in "@monthly", and so runs it every 30 days."""
    reads_digits: bool = False
    """Whether the text "5000" is milliseconds."""
    old_cron: bool = False
    """Whether it has version 3 of cron-parser, which misreads some lists and ranges."""


FOUR = Version("4", "Agenda 4", "day", old_cron=True)
FIVE = Version("5", "Agenda 5", "minute", old_cron=True)
SIX = Version("6", "Agenda 6", "exact", alias_is_interval=True, reads_digits=True)
HOKIFY = Version("hokify", "@hokify/agenda", "ignored", alias_is_interval=True)
PULSE = Version("pulse", "Pulse", "minute")

_BY_WORD = {one.word: one for one in (FOUR, FIVE, SIX, HOKIFY, PULSE)}
_PACKAGES = {"@hokify/agenda": "hokify", "@pulsecron/pulse": "pulse"}
_DATE_FIELDS = ("startDate", "endDate", "skipDays")


def read_version(given: object) -> Version:
    """Read a word such as "pulse", or a version as in package.json, such as "^4.2.1"."""
    word = str(given).strip().lower()
    major, *rest = word.lstrip("^~v").split(".")
    if all(part.isdigit() or part == "x" for part in rest):
        word = _PACKAGES.get(word, major)
    if word not in _BY_WORD:
        raise InvalidArguments(
            f"Agenda's version is one of {', '.join(_BY_WORD)}, not {given!r:.80}."
        )
    return _BY_WORD[word]


def possible_versions(document: Document) -> tuple[Version, ...]:
    """The versions that may have saved a repeating job last.

    After an upgrade a document keeps the fields of the older version, so newer ones come first.
    """
    # Since 4.1, repeatEvery() saves all three. Agenda 6 may save only those that are set.
    dates = sum(field in document for field in _DATE_FIELDS)
    some_dates = 0 < dates < len(_DATE_FIELDS)
    if "debounceStartedAt" in document or isinstance(document.get("skipDays"), list):
        return (SIX,)
    # These two save the fields of a failure with every run.
    if "fork" in document or document.get("failCount", 0) is None:
        return (SIX,) if some_dates else (SIX, HOKIFY)
    if "attempts" in document or "runCount" in document:
        return (PULSE,)
    if "shouldSaveResult" in document:  # Since 4.3.
        return FIVE, FOUR
    if dates:
        return (SIX,) if some_dates else (FOUR,)
    due, alias = document.get("nextRunAt"), str(document.get("repeatInterval")).startswith("@")
    if alias and isinstance(due, datetime) and due.microsecond:  # No cron line gives such a time.
        return SIX, HOKIFY
    return SIX, HOKIFY, FOUR
