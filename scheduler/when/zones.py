"""Finds time zones, and converts between wall-clock times and instants in UTC."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo, available_timezones

from scheduler.errors import InvalidSchedule
from scheduler.when.text import Unreadable, reading, tidy

SECOND = timedelta(seconds=1)
# Keyed by the official spelling, so this cache cannot grow beyond the number of zones.
_found: dict[str, ZoneInfo] = {}

# An IANA name starts with its area. Without that, the cron term "mon/2" would look like one.
_AREAS = (
    "africa|america|antarctica|arctic|asia|atlantic|australia|europe|indian|pacific|etc"
    "|us|canada|brazil|chile|mexico"
)
# "CST" is used in Chicago and in China, and people write "EST" in summer too.
_SHORT_NAMES = (
    "(?:[ecmp]|a[ecwk]|nz)[sd]?t|[cew]es?t|[abhijkns]st|[ahin]dt|msk|sgt|hkt|sast|brt|[cew]at"
    "|eastern|central|mountain|pacific"
)
_ZONE_LAST = re.compile(
    rf"(?P<rest>.+?),? (?:in )?\(?(?:(?P<name>(?:{_AREAS})/[a-z0-9_/+-]+)|(?P<short>{_SHORT_NAMES})"
    r"|(?:utc|gmt)(?: ?(?P<sign>[+-])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})??)?)"
    r"(?: time(?: ?zone)?)?\)?"
)


def parse_zone(name: str) -> ZoneInfo:
    """Find an IANA time zone by its name, in any letter case."""
    if isinstance(name, str) and (zone := _found.get(name)):
        return zone
    with reading("time zone", name, 'Try an IANA name, such as "Europe/Berlin" or "UTC".'):
        key = _keys().get(tidy(name))
        if key is None:
            raise Unreadable
    zone = _found[key] = ZoneInfo(key)
    return zone


def read_zone_name(name: str) -> str:
    """Give the IANA name of a zone that is part of a tidy text, as after "TZ="."""
    if re.fullmatch(_SHORT_NAMES, name):
        raise Unreadable(
            f'"{name.upper()}" can mean more than one offset from UTC: '
            'use an IANA name, such as "America/New_York".'
        )
    if name not in _keys():
        raise Unreadable('Its time zone is unknown: use an IANA name, such as "Europe/Berlin".')
    return _keys()[name]


def split_zone(text: str) -> tuple[str, str | None]:
    """Split tidy text into its other words and the IANA name of the zone at its end, if any.

    It reads "9am utc", "9am in asia/tokyo", "9am (europe/berlin)" and "9am utc+2".
    """
    match = _ZONE_LAST.fullmatch(text)
    if not match:
        return text, None
    name = match["name"] or match["short"] or "utc"
    if int(match["minutes"] or 0):
        raise Unreadable('No zone has that fixed offset: use an IANA name, as in "Asia/Kolkata".')
    if hours := int(match["hours"] or 0):
        # These names have the opposite sign: Etc/GMT-2 is two hours ahead of UTC.
        name = f"etc/gmt{'-' if match['sign'] == '+' else '+'}{hours}"
    return match["rest"], read_zone_name(name)


def same_zone(one: str, other: str) -> bool:
    """Whether two IANA names are one zone, as Asia/Calcutta and Asia/Kolkata are."""
    return one == other or _aliases().get(one, one) == _aliases().get(other, other)


@cache
def _aliases() -> dict[str, str]:
    source = files("tzdata.zoneinfo").joinpath("tzdata.zi").read_text("utf-8")
    links = [*re.findall(r"^L (\S+) (\S+)", source, re.MULTILINE), ("Etc/GMT", "Etc/GMT")]
    return {alias: "Etc/UTC" if name == "Etc/GMT" else name for name, alias in links}


@cache
def _keys() -> dict[str, str]:
    # "localtime" is whatever the host says, so workers would disagree on it.
    return {key.lower(): key for key in available_timezones() - {"localtime"}}


def to_utc(moment: datetime) -> datetime:
    """Give an aware datetime in UTC, cut to the whole milliseconds that MongoDB keeps."""
    if moment.utcoffset() is None:
        raise InvalidSchedule(
            f"The datetime {moment} has no time zone. Use datetime.now(UTC), or say which zone "
            'it is in: value.replace(tzinfo=ZoneInfo("Europe/Berlin")).'
        )
    moment = moment.astimezone(UTC)
    extra = moment.microsecond % 1000
    return moment - timedelta(microseconds=extra) if extra else moment


def wall_clock(moment: datetime, zone: ZoneInfo) -> datetime:
    """What the zone's clocks show at a moment, as a naive datetime."""
    return moment.astimezone(zone).replace(tzinfo=None, fold=0)


def instants(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Convert a wall-clock time with the offset before a clock change, and with the one after it.

    The two results are equal for most times. The first is earlier for a time that the clocks show
    twice, and later for a time that they skip.
    """
    return (
        wall.replace(tzinfo=zone, fold=0).astimezone(UTC),
        wall.replace(tzinfo=zone, fold=1).astimezone(UTC),
    )


def first_instant(wall: datetime, zone: ZoneInfo) -> datetime:
    """When the clocks first show a time. If they skip it, the instant at which they change."""
    before, after = instants(wall, zone)
    return before if before <= after else clock_change(after, before, zone)


def clock_change(start: datetime, end: datetime, zone: ZoneInfo) -> datetime:
    """Find the instant between two others at which the zone's offset changes."""
    start = start.replace(microsecond=0)
    offset = start.astimezone(zone).utcoffset()
    seconds = bisect_left(
        range((end - start) // SECOND + 1),
        True,
        key=lambda n: (start + n * SECOND).astimezone(zone).utcoffset() != offset,
    )
    return start + seconds * SECOND
