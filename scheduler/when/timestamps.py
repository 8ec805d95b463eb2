"""Reads the dates and times that programs write: ISO 8601, mail and HTTP headers, JavaScript."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from scheduler.when.text import Unreadable
from scheduler.when.zones import first_instant

# fromisoformat alone takes any character for the "T", and reads "09.30" as 09:00:00.3.
_ISO_TIME = r"[0-9]{2}(?::?[0-9]{2}(?::?[0-9]{2}(?:[.,][0-9]+)?)?)?"
_ISO_OFFSET = r" ?(?:z|utc|[+-][0-9]{2}(?::?[0-5][0-9])?)"
ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO = re.compile(rf"(?:{ISO_DATE}|[0-9]{{8}}(?=t))(?:[t ]{_ISO_TIME}(?:{_ISO_OFFSET})?)?")

# The parser of headers guesses at much else: it takes the year "27", and ignores unknown words.
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DAY, _YEAR, _TIME = "[0-9]{1,2}", "[1-9][0-9]{3}", "[0-9]{2}:[0-9]{2}(?::[0-9]{2})?"
_HEADER_DATE = re.compile(
    rf"(?:{_DAY} {_MONTH} |{_DAY}-{_MONTH}-|{_MONTH} {_DAY} ){_YEAR} {_TIME}"
    rf"|{_MONTH} {_DAY} {_TIME} {_YEAR}"
)
# An offset needs a form that the end of a range, as in "9:00 -10:00", does not have.
# A comment may follow it, as in "GMT+0100 (Central European Standard Time)".
_OFFSET_LAST = re.compile(
    r"(?P<rest>.+?),? (?:(?:utc|gmt) ?|(?=[+-][0-9]{4}|\+[0-9]{2}:)|(?<=:[0-9]{2}:[0-9]{2} ))"
    r"(?P<sign>[+-])(?P<hours>[01]?[0-9])(?::?(?P<minutes>[0-5][0-9]))?(?: \([^()]+\))?"
)
_YEAR_LAST = re.compile(rf"(.+ {_TIME}) ([a-z]{{3,4}}|[+-][0-9]{{4}}) ({_YEAR})")


def read_iso(text: str, zone: ZoneInfo) -> datetime | None:
    """Read tidy ISO 8601, or give None if the text has another form."""
    if not _ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(re.sub(" (?=[z+-])", "", text.replace("utc", "z")).upper())
    except ValueError:
        raise Unreadable("It is not a valid ISO 8601 date and time.") from None
    return moment if moment.tzinfo else first_instant(moment, zone)


def read_header_date(text: str) -> datetime | None:
    """Read "04 mar 2027 09:00:00" and its older forms as a naive datetime, or give None."""
    if not _HEADER_DATE.fullmatch(text):
        return None
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    try:
        # Without a zone, the parser cannot read every form.
        return parsedate_to_datetime(f"{text} GMT").replace(tzinfo=None)
    except ValueError:
        raise Unreadable("The calendar has no such date, or the day no such time.") from None


def with_zone_last(text: str) -> str:
    """Rewrite "thu mar 4 09:00:00 utc 2027", as the command `date` writes it, to end in "utc".

    The other names that mail headers have for UTC become "utc" too.
    """
    text = re.sub(r"(?<=:[0-9]{2}) (?:ut|z)$", " utc", text)
    match = _YEAR_LAST.fullmatch(text)
    return f"{match[1]} {match[3]} {match[2]}" if match else text


def split_offset(text: str) -> tuple[str, timedelta | None]:
    """Split tidy text into its other words and the offset from UTC at its end, if any."""
    match = _OFFSET_LAST.fullmatch(text)
    if not match:
        return text, None
    offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
    return match["rest"], -offset if match["sign"] == "-" else offset
