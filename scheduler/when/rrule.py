"""Reads RFC 5545 rules: "RRULE:FREQ=WEEKLY;BYDAY=MO", with their DTSTART and EXDATE lines.

dateutil's own reader is not used. It looks up zones on the host, takes a missing DTSTART from the
host's clock, and lets through values such as INTERVAL=0 and BYMONTH=13.
"""

import re
from dataclasses import replace
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from scheduler.when.durations import MAX_YEARS
from scheduler.when.recurrence import Dates, Recurrence, Unit
from scheduler.when.skip_days import SkipDays
from scheduler.when.text import Unreadable
from scheduler.when.zones import first_instant, parse_zone, read_zone_name, same_zone

MAX_RULE_COUNT = 10_000
_MAX_INTERVAL = 1_000_000
_UNITS: dict[str, Unit] = {
    "secondly": "second",
    "minutely": "minute",
    "hourly": "hour",
    "daily": "day",
    "weekly": "week",
    "monthly": "month",
    "yearly": "year",
}
_WEEKDAYS = ("su", "mo", "tu", "we", "th", "fr", "sa")
_RANGES = {
    "bysecond": (0, 59),
    "byminute": (0, 59),
    "byhour": (0, 23),
    "bymonth": (1, 12),
    "bymonthday": (-31, 31),
    "byyearday": (-366, 366),
    "byweekno": (-53, 53),
    "bysetpos": (-366, 366),
    "interval": (1, _MAX_INTERVAL),
    "count": (1, MAX_RULE_COUNT),
}
_PARTS = {"freq", "until", "byday", "wkst", *_RANGES}
_RULE = re.compile(r"\b(?:freq ?=|rrule ?:|dtstart ?[:;=])")
_STAMP = r"[0-9]{8}(?:t[0-9]{6}z?)?"
_DATE_LINE = re.compile(
    rf"(dtstart|exdate)((?:;[a-z]+=[^;:]+)*)[:=]({_STAMP}(?:,{_STAMP})*)(?![0-9t]);?"
)
_OTHER_LINE = re.compile(r"(begin|end|rdate|exrule|dtend|duration|summary|uid)[:;]")


def is_rule(text: str) -> bool:
    return bool(_RULE.search(text))


def unfold(text: str) -> str:
    """Join the lines that a calendar file has folded. A typed "\\n" is a line break too."""
    return re.sub(r"\r?\n[ \t]", "", text).replace("\\r", " ").replace("\\n", " ")


def read_rule(text: str) -> tuple[Recurrence, str | None]:
    """Read a tidy rule, and the name of the zone that its DTSTART gives."""
    if re.search("[0-9] [0-9]", text):
        raise Unreadable("Put commas between its numbers.")
    # The names of the lines show where each begins, so line breaks and indents can go.
    text = text.replace(" ", "")
    if other := _OTHER_LINE.search(text):
        raise Unreadable(f"Only RRULE, DTSTART and EXDATE lines are read, not {other[1].upper()}.")
    starts: list[tuple[date, ZoneInfo | None]] = []
    excluded: set[date] = set()
    for name, parameters, stamps in _DATE_LINE.findall(text):
        for stamp in stamps.split(","):
            at, zone = _read_stamp(stamp), _read_zone(parameters, stamp)
            if name == "dtstart":
                starts.append((at, zone))
            else:
                excluded.add(_in_zone(at, zone))
    text = _DATE_LINE.sub(";", text)
    if wrong := re.search("dtstart|exdate", text):
        raise Unreadable(f"Write its date as in {wrong[0].upper()}:20270304T090000.")
    if len(starts) > 1 or text.count("freq=") > 1:
        raise Unreadable("A schedule has one RRULE and at most one DTSTART.")
    rule = replace(_read_parts(text.replace("rrule:", ";")), excluded=frozenset(excluded))
    if not starts:
        return rule, None
    at, zone = starts[0]
    start = at if isinstance(at, datetime) else datetime.combine(at, time())
    return replace(rule, start=start), zone.key if zone else None


def check_fires(rule: Recurrence, zone: ZoneInfo, now: datetime) -> None:
    """Refuse a rule that has no tick. One that has ended is allowed, as a past `end` is."""
    endless = replace(rule, count=None, until=rule.until if rule.start else None)
    before = datetime.min.replace(tzinfo=UTC) if rule.start else now
    try:
        endless.after(before, zone, now, SkipDays())
    except OverflowError:
        limit = "from DTSTART to UNTIL" if endless.until else f"within {MAX_YEARS} years"
        raise Unreadable(f"It never fires: no time {limit} matches all of its parts.") from None
    try:
        too_long = rule.outlasts_limit(zone, now)
    except OverflowError:
        too_long = True
    if too_long:
        raise Unreadable(f"Its COUNT is not reached within {MAX_YEARS} years: leave it out.")


def _read_parts(text: str) -> Recurrence:
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if name not in _PARTS:
            raise Unreadable(f"A rule has no part {name[:20].upper()!r}.")
        if name in parts:
            raise Unreadable(f"It has {name.upper()} twice.")
        parts[name] = value
    if (unit := _UNITS.get(parts.get("freq", ""))) is None:
        raise Unreadable(f"It needs a FREQ, which is one of {', '.join(_UNITS).upper()}.")
    _check_combination(parts, unit)
    numbers = {name: _read_numbers(name, parts[name]) if name in parts else () for name in _RANGES}
    in_year = unit == "year" and "bymonth" not in parts
    most = 53 if in_year else 5 if unit in ("month", "year") else 0
    weekdays = parts["byday"].split(",") if "byday" in parts else []
    dates = Dates(
        months=numbers["bymonth"],
        weeks=numbers["byweekno"],
        yeardays=numbers["byyearday"],
        monthdays=numbers["bymonthday"],
        weekdays=tuple(sorted({_read_weekday(term, most) for term in weekdays}, key=_plain_first)),
        nth_in_year=in_year,
        week_start=_read_weekday(parts.get("wkst", "mo"), 0)[0],
    )
    return Recurrence(
        unit,
        interval=max(numbers["interval"], default=1),
        dates=dates,
        hours=numbers["byhour"],
        minutes=numbers["byminute"],
        seconds=numbers["bysecond"],
        positions=numbers["bysetpos"],
        until=_read_until(parts["until"]) if "until" in parts else None,
        count=max(numbers["count"], default=None),
    )


def _check_combination(parts: dict[str, str], unit: Unit) -> None:
    if "count" in parts and "until" in parts:
        raise Unreadable("A rule has COUNT or UNTIL, not both.")
    if "byweekno" in parts and (unit != "year" or "byday" not in parts):
        raise Unreadable("BYWEEKNO needs FREQ=YEARLY, and a BYDAY that names the days.")
    if [name for name in parts if name.startswith("by")] == ["bysetpos"]:
        raise Unreadable("BYSETPOS needs another BY part, whose matches it counts.")


def _read_numbers(name: str, value: str) -> tuple[int, ...]:
    low, high = _RANGES[name]
    terms = value.split(",") if name.startswith("by") else [value]
    for term in terms:
        number = int(term) if re.fullmatch("[+-]?[0-9]+", term) else None
        if number is None or not low <= number <= high or (low < 0 and number == 0):
            takes = f"1 to {high} or -1 to {low}" if low < 0 else f"{low} to {high:,}"
            raise Unreadable(f"{name.upper()} takes {takes}, not {term[:20]!r}.")
    return tuple(sorted(set(map(int, terms))))


def _read_weekday(term: str, most: int) -> tuple[int, int]:
    match = re.fullmatch(rf"([+-]?[0-9]+)?({'|'.join(_WEEKDAYS)})", term)
    if not match:
        raise Unreadable(f"A weekday is MO, TU, WE, TH, FR, SA or SU, not {term[:20].upper()!r}.")
    if match[1] and not most:
        raise Unreadable("Only BYDAY with FREQ=MONTHLY or YEARLY takes a number before a weekday.")
    if match[1] and not 1 <= abs(int(match[1])) <= most:
        raise Unreadable(f"The number before a weekday is 1 to {most} or -1 to -{most} here.")
    return _WEEKDAYS.index(match[2]), int(match[1] or 0)


def _plain_first(weekday: tuple[int, int]) -> tuple[bool, int, int]:
    day, n = weekday
    return n != 0, (day - 1) % 7, n


def _read_until(stamp: str) -> datetime:
    at = _in_zone(_read_stamp(stamp), _read_zone("", stamp))
    return at if isinstance(at, datetime) else datetime.combine(at, time(23, 59, 59))


def _read_stamp(stamp: str) -> date:
    if not re.fullmatch(_STAMP, stamp):
        raise Unreadable(f"Write a date as in 20270304 or 20270304T090000Z, not {stamp[:20]!r}.")
    try:
        at = datetime.fromisoformat(stamp.removesuffix("z"))
    except ValueError:
        raise Unreadable(f"There is no such date or time as {stamp.upper()}.") from None
    # "For ever" is often written as the calendar's last second, which not every zone can show.
    at = min(max(at, at.replace(1, 1, 3)), at.replace(9999, 12, 29))
    return at if "t" in stamp else at.date()


def _read_zone(parameters: str, stamp: str) -> ZoneInfo | None:
    named = re.search(r';tzid="?([^;"]+)', parameters)
    zone = parse_zone(read_zone_name(named[1])) if named else None
    if not stamp.endswith("z"):
        return zone
    if zone and not same_zone(zone.key, "UTC"):
        raise Unreadable('A time has a TZID or ends with "Z" for UTC, not both.')
    return parse_zone("UTC")


def _in_zone(at: date, zone: ZoneInfo | None) -> date:
    return first_instant(at, zone) if zone and isinstance(at, datetime) else at
