"""One call of `every`, checked: a schedule as its caller wrote it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from scheduler.checks import Key, check_key
from scheduler.options import CommonOptions, Options, read_options
from scheduler.repeat import Every, Repeat
from scheduler.when import Timetable, schedule_text


class RepeatOptions(TypedDict, total=False):
    """What shapes a schedule's ticks."""


class EveryOptions(CommonOptions, RepeatOptions, total=False):
    """What `every` takes."""

    key: Key | None


@dataclass(frozen=True, slots=True)
class Declaration:
    name: str
    key: str
    data: dict[str, Any]
    options: Options
    text: str
    timezone: str

    @property
    def timing(self) -> str:
        """A fingerprint of all that decides the ticks."""
        written = (" ".join(self.text.lower().split()), self.timezone)
        return hashlib.blake2b(repr(written).encode(), digest_size=8).hexdigest()

    def repeat(self, now: datetime) -> Repeat:
        """The schedule, if it begins `now`."""
        return Repeat(Timetable(self.text, self.timezone, now))


def read_declaration(
    when: Every, name: str, data: dict[str, Any], given: Mapping[str, Any], timezone: str
) -> Declaration:
    options = read_options(given, EveryOptions.__optional_keys__)
    key = "" if given.get("key") is None else check_key(given["key"])
    return Declaration(name, key, data, options, schedule_text(when), options.timezone or timezone)
