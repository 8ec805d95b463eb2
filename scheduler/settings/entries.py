"""A setting as one source gives it, and the checks that all sources share.

No error here quotes a value, since any value may be a secret.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from scheduler.errors import InvalidSettings

PREFIX = "scheduler_"

_CURLY = "[\u2018-\u201f\xab\xbb]"
_QUOTED = re.compile(rf"""{_CURLY}.*|.*{_CURLY}|["'`].*["'`]""", re.DOTALL)
# UTF-16 with no byte order mark, as PowerShell appends it, is valid UTF-8 that is full of zeros.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    """As it was written, but without a variable's prefix."""
    value: Any = field(repr=False)
    place: str
    """Where it was written, for an error."""


def text_entry(variable: str, text: str, place: str) -> Entry:
    """The entry for a variable or a secret file, whose text is the value and nothing else."""
    if _QUOTED.fullmatch(text.strip()):
        raise InvalidSettings(
            f"Cannot read {place}: its quotes would become part of the value. Remove them."
        )
    if text.lower().startswith(f"{variable.lower()}="):
        raise InvalidSettings(f"Cannot read {place}: the value starts with its name. Remove that.")
    return Entry(variable[len(PREFIX) :], text, place)


def by_name(entries: Iterable[Entry]) -> dict[str, Entry]:
    """One source's entries. A setting may be repeated only with the same value."""
    found: dict[str, Entry] = {}
    for entry in entries:
        first = found.setdefault(entry.name.lower(), entry)
        if first is not entry and first.value != entry.value:
            raise InvalidSettings(
                f"The setting {entry.name.lower()} has two values: from {first.place}, "
                f"and from {entry.place}. Remove one."
            )
    return found


def suggest(name: str, known: Collection[str], *, as_variable: bool = False) -> str:
    """What to type in place of an unknown name."""
    closest = get_close_matches(name.lower().removeprefix(PREFIX), known, n=1)
    names = [(PREFIX + one).upper() if as_variable else one for one in closest or known]
    return f"Did you mean {names[0]!r}?" if closest else f"Use one of: {', '.join(names)}."


def read_text(path: Path) -> str:
    """A file's text without byte order marks, which joined files also have in the middle."""
    try:
        text = path.read_text("utf-8", "surrogateescape").replace("\ufeff", "")
    except OSError as error:
        raise InvalidSettings(f"Cannot read {path}: {error.strerror}.") from None
    if wrong := _NOT_UTF8.search(text):
        line = text.count("\n", 0, wrong.start()) + 1
        raise InvalidSettings(
            f"Cannot read {path}, line {line}: it is not UTF-8 text. Save it as UTF-8. "
            "Windows PowerShell writes UTF-16 with > and >>."
        )
    return text
