"""Refuses text that the grammar can read, but that people write with two meanings.

These checks are for new input alone. A stored schedule is read without them, and keeps its ticks.
"""

import re

from scheduler.when.text import Unreadable, tidy

_UNIT = re.compile(r"[0-9]\s*([a-zA-Z]+)")
_ISO_DURATION = re.compile(r"\bp[t0-9.]")
_TIME_WITHOUT_COLON = re.compile(r"0[0-9]+|(?:1[0-9]|2[0-3])[0-5][0-9]")
# Not the number of a step, as in "*/2", nor that of a week, as in "fri#2".
_WEEKDAY_NUMBER = re.compile(r"(?<![#/0-9])[0-9]")


def check_minutes(text: str) -> None:
    """Refuse an "m" that may stand for months: "6M", "1y6m", "6m 2d", but not "1H30M"."""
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


def check_schedule(text: str, words: str) -> None:
    """`words` is the text, made tidy and without a leading "every"."""
    check_minutes(text)
    if _TIME_WITHOUT_COLON.fullmatch(words):
        raise Unreadable('That could be seconds or a time of day: add "s", or use a colon.')
    fields = words.split()
    if len(fields) == 6 and "?" in fields and _WEEKDAY_NUMBER.search(fields[-1]):
        raise Unreadable(
            "Its weekday has two meanings, as Sunday is 1 in Quartz and 0 in cron: "
            'name the day, as in "FRI", "MON-FRI", "FRI#3" or "FRIL".'
        )
