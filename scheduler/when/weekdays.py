"""A choice of weekdays, by name."""

from collections.abc import Collection

from scheduler.when.dates import read_weekdays
from scheduler.when.text import Unreadable, reading, tidy

_HINT = 'Name them, as in ["saturday", "sunday"]: systems do not agree on their numbers.'


def parse_weekdays(days: str | Collection[str]) -> frozenset[int]:
    """The days' ISO numbers: Monday is 1."""
    with reading("days", days, _HINT):
        texts = days if isinstance(days, list | tuple | set | frozenset) else [days]
        if not all(isinstance(text, str) for text in texts):
            raise Unreadable("A day is not text.")
        words = tidy(" ".join(map(str, texts))).strip(", ")
        numbers = read_weekdays(words) if words else frozenset()
        if numbers is None:
            raise Unreadable("One of them is no day of the week.")
        return frozenset(number or 7 for number in numbers)
