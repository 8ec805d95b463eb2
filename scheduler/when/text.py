"""What every parser here does with a user's text: normalise it, and quote it in an error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler.errors import InvalidSchedule

# A cron line that lists every value of every field takes about 550.
MAX_LENGTH = 1000
_QUOTED_LENGTH = 60
# What editors and web pages put into copied text: invisible marks, dashes and curly apostrophes.
_PLAIN = str.maketrans("\u2010\u2011\u2013\u2212\u2019", "----'", "\u200b\u200e\u200f\u2060\ufeff")

_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = (
    {word: value for value, word in enumerate(_BELOW_TWENTY.split())}
    | {word: tens * 10 for tens, word in enumerate(_TENS.split(), 2)}
    | {"a": 1, "and": 0}
)

_DIGIT = "|".join(_BELOW_TWENTY.split()[1:10])
_FROM_20 = rf"(?:{_TENS.replace(' ', '|')})(?:[- ](?:{_DIGIT}))?"
_TO_99 = rf"(?:{_FROM_20}|{_BELOW_TWENTY.replace(' ', '|')})\b"
_TO_999 = rf"(?:(?:a|{_DIGIT}) hundred(?: (?:and )?{_TO_99})?|{_TO_99})"
_NUMERAL = re.compile(
    rf"(?<![\w.])(?:(?:a|{_TO_999}) thousand(?: (?:and )?{_TO_999})?|{_TO_999})\b"
)

_UNIT = re.compile(r"[0-9]\s*([a-zA-Z]+)")
_ISO_DURATION = re.compile(r"\bp[t0-9.]")


class Unreadable(Exception):
    """Why a value was refused, as a sentence. It has no message if the form is unknown."""


@contextmanager
def reading(kind: str, value: object, hint: str) -> Iterator[None]:
    """Turn `Unreadable` into an error that names the value, the cause and what to type."""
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
    if "://" in text:  # Refused here, so that no error quotes a part of a URL.
        raise Unreadable
    return " ".join(text.translate(_PLAIN).lower().split())


def with_digits(text: str) -> str:
    """Turn English numbers below a million into digits: "forty-five" becomes "45".

    Words that do not form one number stay separate numbers: "five six" becomes "5 6".
    """
    return _NUMERAL.sub(_digits, text)


def check_minutes(text: str) -> None:
    """Refuse an "m" that may stand for months: "6M", "1y6m", "6m 2d", but not "1H30M".

    This check is only for new input. A stored schedule is read without it, and keeps its ticks.
    """
    if _ISO_DURATION.search(tidy(text)):
        return
    units = ["", *_UNIT.findall(text), ""]
    for before, unit, after in zip(units, units[1:], units[2:], strict=False):
        if unit not in ("m", "M"):
            continue
        larger, smaller = before[:1].lower(), after[:1].lower()
        like_months = unit == "M" or larger == "y" or smaller in ("w", "d")
        like_minutes = larger in ("w", "d", "h") or smaller == "s"
        if like_months and not like_minutes:
            raise Unreadable(f'"{unit}" could be minutes or months: write "min" or "months".')


def _quote(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return "(a huge number)"  # str() refuses a very large int.
    text = str(value)
    if "://" in text:
        return "(a URL, not shown: it may hold a password)"
    if len(text) > _QUOTED_LENGTH:
        text = text[:_QUOTED_LENGTH] + "..."
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    return f'"{text}"' if isinstance(value, str) else text


def _digits(numeral: re.Match[str]) -> str:
    thousands = rest = 0
    for word in re.split("[- ]", numeral[0]):
        if word == "thousand":
            thousands, rest = rest, 0
        elif word == "hundred":
            rest *= 100
        else:
            rest += _VALUES[word]
    return str(thousands * 1000 + rest)
