"""What every reader does with a user's text: tidy it, and quote it in a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager

from scheduler.errors import InvalidSchedule

# A cron line that lists every value of every field takes about 550.
MAX_LENGTH = 1000
_QUOTED_LENGTH = 60
# What editors and web pages put into copied text: unseen marks, dashes and curly apostrophes.
_PLAIN = str.maketrans("\u2010\u2011\u2013\u2212\u2019", "----'", "\u200b\u200e\u200f\u2060\ufeff")


class Unreadable(Exception):
    """Why a value was refused, as a sentence. With no reason, the form itself is unknown."""


@contextmanager
def reading(kind: str, value: object, hint: str) -> Iterator[None]:
    """Turn a refusal into an error that names the value, the cause and what to type instead."""
    try:
        yield
    except Unreadable as error:
        parts = (f"Cannot read the {kind} {_quote(value)}.", str(error), hint)
        raise InvalidSchedule(" ".join(filter(None, parts))) from None


def tidy(text: object) -> str:
    """Lower-case the text and leave single spaces between its words."""
    if not isinstance(text, str):
        raise Unreadable(f"Its type is {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise Unreadable(f"It is longer than {MAX_LENGTH} characters.")
    if "://" in text:  # Refused here, so that no reader quotes a part of it.
        raise Unreadable
    return " ".join(text.translate(_PLAIN).lower().split())


def _quote(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return "(a huge number)"  # Python refuses to print the largest.
    text = str(value)
    if "://" in text:
        return "(a URL, not shown: it may hold a password)"
    if len(text) > _QUOTED_LENGTH:
        text = text[:_QUOTED_LENGTH] + "..."
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    return f'"{text}"' if isinstance(value, str) else text
