"""A choice of weekdays, by name."""

import re
from collections.abc import Collection

from scheduler.when.phrases import WEEKDAYS
from scheduler.when.text import Unreadable, reading, tidy

_HINT = 'Name them, as in ["saturday", "sunday"]: systems do not agree on their numbers.'
_GROUPS = {"weekend": {6, 7}, "weekday": {1, 2, 3, 4, 5}}


def parse_weekdays(days: str | Collection[str]) -> frozenset[int]:
    """The days' ISO numbers: Monday is 1."""
    with reading("days", days, _HINT):
        texts = days if isinstance(days, list | tuple | set | frozenset) else [days]
        if not all(isinstance(text, str) for text in texts):
            raise Unreadable("A day is not text.")
        numbers: set[int] = set()
        for word in re.findall(r"[^\s,]+", tidy(" ".join(map(str, texts)))):
            single = word if word in WEEKDAYS else word.removesuffix("s")
            if single in WEEKDAYS:
                numbers.add(WEEKDAYS[single] or 7)
            elif single in _GROUPS:
                numbers |= _GROUPS[single]
            elif word != "and":
                raise Unreadable("One of them is no day of the week.")
        return frozenset(numbers)
