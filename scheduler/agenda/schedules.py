"""Translates the timing of Agenda's repeating jobs, so that each goes on where Agenda stopped.

Agenda's parsers for `repeatInterval` and `repeatAt` never refuse text: "an hour" is zero, and "500
milliseconds" is 500 seconds. So only the forms that mean the same to Agenda and to this scheduler
are accepted.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache

from scheduler.agenda.document import AgendaJob
from scheduler.agenda.versions import Version, possible_versions
from scheduler.errors import InvalidSchedule
from scheduler.model.arguments import Payload
from scheduler.model.clock import EPOCH
from scheduler.model.recurring import Timing, read_declaration
from scheduler.when import Timetable, parse_duration, parse_zone, schedule_text
from scheduler.when.cron import quartz_term, read_cron
from scheduler.when.patterns import Days
from scheduler.when.phrases import read_days
from scheduler.when.text import MAX_LENGTH, reading, tidy, with_digits

_MILLISECOND = timedelta(milliseconds=1)
_DAY = timedelta(days=1)
_QUARTER_HOUR = timedelta(minutes=15)
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")

_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_UNITS = {unit: timedelta(days) for unit, days in _DAYS.items()}
_UNITS |= {unit: parse_duration(unit) for unit in ("second", "minute", "hour")}
_TERM = re.compile(rf"(?:([0-9]+(?:\.[0-9]+)?) ?)?({'|'.join(_UNITS)})s?")
_TERMS = re.compile(rf"{_TERM.pattern}(?:,? (?:and )?{_TERM.pattern})*")
_CRON = re.compile(r"@[a-z]+|[0-9*]\S*(?: \S+){4,5}")
_TIME_OF_DAY = re.compile(
    r"(?:(?:every day|today|tomorrow|(?P<weekday>(?:sun|mon|tues|wednes|thurs|fri|satur)day)) )?"
    r"(?:at )?(?P<time>noon|midnight|[0-9]{1,2}(?::[0-9]{2})? ?[ap]m|[0-9]{1,2}:[0-9]{2}"
    r"|(?<=at )[0-9]{1,2})"
)
_read_cron = lru_cache(maxsize=4096)(read_cron)


@dataclass(frozen=True, slots=True)
class Recurrence:
    """When a repeating job runs. `due` is Agenda's next run."""

    timing: Timing
    due: datetime | None
    origin: datetime
    """The moment to declare the schedule at, so that `due` is its first tick if it is a tick."""

    def has_runs_of(self, other: "Recurrence") -> bool:
        """Whether both give the same runs. Their starts and ends may differ between two ticks."""
        mine, theirs = self.timing.repeat(self.origin), other.timing.repeat(other.origin)
        first = mine.after(self.origin)
        if self.due != other.due or first != theirs.after(other.origin):
            return False
        if first is None:
            return True
        unbounded = [replace(one.timing, start=None, end=None) for one in (self, other)]
        ends = [one.end for one in (mine, theirs) if one.end]
        same_last = not ends or mine.after(min(ends)) is theirs.after(min(ends)) is None
        return unbounded[0] == unbounded[1] and same_last


def read_recurrence(
    job: AgendaJob,
    version: Version | None,
    server_zone: str | None,
    default_zone: str,
    now: datetime,
    notes: list[str],
) -> Recurrence:
    """Read a repeating job's timing, and add to `notes` how the copy will differ.

    `version` and `server_zone` are those of Agenda's process, if the user gave them. With no
    version, the job is read as each version that may have saved it would, and they must agree.
    """
    versions = (version,) if version else possible_versions(job.document)
    readings: list[tuple[Recurrence, list[str]]] = []
    errors: list[InvalidSchedule] = []
    for one in versions:
        own_notes: list[str] = []
        try:
            readings.append(
                (_read_as(job, one, server_zone, default_zone, now, own_notes), own_notes)
            )
        except InvalidSchedule as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    recurrence, own_notes = readings[0]
    if errors or not all(one == recurrence or one.has_runs_of(recurrence) for one, _ in readings):
        raise InvalidSchedule(
            f"Its times depend on whether {' or '.join(one.title for one in versions)} ran it, "
            "which the document does not show. Name the version with --agenda-version "
            f"{' or '.join(one.word for one in versions)} (agenda_version= in Python)."
        )
    notes += own_notes
    return recurrence


def _read_as(
    job: AgendaJob,
    version: Version,
    server_zone: str | None,
    default_zone: str,
    now: datetime,
    notes: list[str],
) -> Recurrence:
    get, due = job.document.get, job.due
    interval, own_zone = get("repeatInterval"), get("repeatTimezone") or None
    # Agenda reads repeatAt on the server's clock, whatever the job's zone.
    stated = (own_zone or server_zone) if interval else server_zone
    zone = parse_zone(stated or own_zone or default_zone).key
    length, days = _read_interval(interval, version) if interval else None, Days()
    if length is not None:
        text = _interval_text(interval, length, zone)
        if isinstance(interval, str) and text != interval.strip():
            notes.append(f"Agenda runs {interval!r:.80} every {text}, and so does the copy.")
    elif interval:
        text, days = _read_cron_line(interval, version)
    else:
        text, days = _read_time_of_day(get("repeatAt"))
        if due and job.started:  # Agenda leaves the milliseconds of the last run in it.
            due = due.replace(microsecond=0)

    start = end = None
    skip_days: list[str] = []
    is_cron = interval and length is None
    if version.dates == "ignored" or (version.dates != "exact" and not is_cron):
        if ignored := [field for field in ("startDate", "endDate", "skipDays") if get(field)]:
            notes.append(
                f"Left out {', '.join(ignored)}, which {version.title} ignores for this job."
            )
    else:
        server = server_zone or default_zone
        start, end = (_read_date(job, field, version, server) for field in ("startDate", "endDate"))
        skip_days = _skip_days(get("skipDays"), length, days)

    if length is None and not (own_zone and interval):
        follows_start = due and start and not (due - start) % _DAY
        if due and not follows_start and _is_tick_elsewhere(due, text, zone):
            problem = f"Agenda's next run is not a time that {text!r:.80} gives in {zone}."
            if not stated:
                raise InvalidSchedule(
                    f"{problem} Give the zone of Agenda's server with --timezone."
                )
            notes.append(f"{problem} Check that this was the zone of Agenda's server.")
        elif not stated:
            notes.append(f"It ran in the zone of Agenda's server, which is taken to be {zone}.")

    # Drop a start that has passed. An interval counts from its start, so also drop that once
    # Agenda's next run is at or after it.
    if start and (start <= now or (length is not None and due and start <= due)):
        start = None
    options = {"timezone": zone, "start": start, "end": end, "skip_days": skip_days or None}
    timing = read_declaration(text, "", Payload({}), options, zone).timing
    return Recurrence(timing, due, due - (length or _MILLISECOND) if due else now)


def _is_tick(moment: datetime, text: str, zone: str) -> bool:
    return Timetable(text, zone, EPOCH).after(moment - _MILLISECOND) == moment


def _is_tick_elsewhere(moment: datetime, text: str, zone: str) -> bool:
    """Whether the moment is not a tick in this zone, but is one at another offset from UTC."""
    if moment.microsecond or _is_tick(moment, text, zone):
        return False
    return any(_is_tick(moment + n * _QUARTER_HOUR, text, "UTC") for n in range(-48, 57))


def _read_date(job: AgendaJob, field: str, version: Version, server_zone: str) -> datetime | None:
    value = job.document.get(field)
    if not value:
        return None
    try:  # Agenda 4 and 5 store whatever it was given.
        if isinstance(value, int | float):
            value = EPOCH + timedelta(milliseconds=value)
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise InvalidSchedule(f"Its {field} {value!r:.80} is not a date.") from None
    server = parse_zone(server_zone)
    moment = moment if moment.tzinfo else moment.replace(tzinfo=server)
    if version.dates == "exact":
        return moment
    # The others take the minute or the day on the server's clock, and read it in the job's zone.
    zone = parse_zone(job.document.get("repeatTimezone") or "UTC")
    moment = moment.astimezone(server).replace(second=0, microsecond=0, tzinfo=zone)
    return moment.replace(hour=0, minute=0) if version.dates == "day" else moment


def _skip_days(value: object, length: timedelta | None, days: Days) -> list[str]:
    """Agenda 6 moves a run to the next allowed day, where `skip_days` drops it."""
    if not value:
        return []
    if not isinstance(value, list) or any(day not in range(7) for day in value):
        raise InvalidSchedule(
            f"Its skipDays {value!r:.80} is not a list of weekdays, and no schedule here adds a "
            "delay to each tick. Declare it anew with every()."
        )
    skipped = {int(day) for day in value}
    if length is not None:
        same = not _DAY % length
    elif len(days.weekdays) == 7:
        same = days == Days()
    else:
        same = not days.either and not skipped & (days.weekdays | {day for day, _ in days.nth})
    if not same:
        raise InvalidSchedule(
            "Agenda moves its runs on skipDays to the next allowed day, and skip_days would drop "
            "them. Declare it anew with every()."
        )
    return [_WEEKDAYS[day] for day in sorted(skipped)]


def _read_interval(value: object, version: Version) -> timedelta | None:
    """The fixed length that Agenda gives a `repeatInterval`, or None if it is no length."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return parse_duration(value / 1000)
    if not isinstance(value, str) or len(value) > MAX_LENGTH:
        return None
    text = " ".join(value.split())
    if version.reads_digits and re.fullmatch("[0-9]{1,15}", text):
        return parse_duration(int(text) / 1000)
    if version.alias_is_interval:
        text = re.sub(r"^@([a-z]+)ly$", r"\1", text)
    if re.search("hundred|thousand", text) or not _TERMS.fullmatch(text := with_digits(text)):
        return None
    terms = _TERM.findall(text)
    return parse_duration(sum(float(n or 1) * _UNITS[unit].total_seconds() for n, unit in terms))


def _interval_text(value: object, length: timedelta, zone: str) -> str:
    """The text to store for an interval.

    It is Agenda's own text if that means the same length here, so that the user's code can declare
    the schedule with the same words.
    """
    # Here a month follows the calendar, and a day follows the zone's clocks.
    by_calendar = "@|month|year" if zone == "UTC" else "@|month|year|day|week"
    if isinstance(value, str) and re.search("[a-z]", value) and not re.search(by_calendar, value):
        with suppress(InvalidSchedule):
            if parse_duration(value) == length:
                return schedule_text(value)
    return schedule_text(length)


def _read_cron_line(value: object, version: Version) -> tuple[str, Days]:
    """A cron line, and the days on which it fires."""
    words = value.split() if isinstance(value, str) else []
    # Agenda counts weekdays as cron does, so a "?" does not make the line one of Quartz's.
    line = str(value).replace("?", "*") if len(words) == 6 else str(value)
    text = schedule_text(line) if _CRON.fullmatch(" ".join(words)) else None
    with reading("cron line", text, "Declare it anew with every()."):
        pattern = _read_cron(tidy(text)) if text else None
    if text is None or pattern is None:
        raise InvalidSchedule(
            f"Its repeatInterval {value!r:.80} is not a cron line of 5 or 6 fields, nor an "
            "interval that Agenda reads as it is written. Declare it anew with every()."
        )
    if term := quartz_term(tidy(text)):
        raise InvalidSchedule(
            f"Its cron line {text!r:.80} has the term {term.upper()!r:.20}, which Agenda does not "
            "read as this scheduler does. Declare it anew with every()."
        )
    if len(words) > 1 and (
        problem := _cron_difference(words[-3], words[-1], pattern.days, version)
    ):
        raise InvalidSchedule(
            f"Its cron line {text!r:.80} {problem}. Declare it anew with every()."
        )
    return text, pattern.days


def _cron_difference(monthday: str, weekday: str, days: Days, version: Version) -> str | None:
    """Why Agenda may fire this line on other days than this scheduler would."""
    both = not {monthday, weekday} & {"*", "?"}
    if both and not (
        days.either and not days.nth and len(days.monthdays) < 28 and len(days.weekdays) < 7
    ):
        return "limits both the day of the month and the weekday, in a way that Agenda reads oddly"
    if not version.old_cron:
        return None
    weekdays = {term: _days("*", term).weekdays for term in weekday.split(",")}
    gives_sunday = [term for term, values in weekdays.items() if 0 in values]
    if gives_sunday and all(re.match("[1-7][-/]", term) for term in gives_sunday):
        return f"has a range of weekdays up to 7, in which {version.title} misses the Sunday"
    # It treats a field as "*" if its list is long enough, even if a day is listed twice.
    listed = sum(len(_days(term, "*").monthdays) for term in monthday.split(","))
    if listed >= 28 and len(days.monthdays) < 31:
        return f"lists so many days of the month that {version.title} runs it daily in some months"
    listed = sum(len(weekdays[term]) for term in weekday.split(","))
    if listed >= 7 and len(days.weekdays) < 7:
        return f"lists weekdays twice, which {version.title} may take for every day"
    return None


def _days(monthday: str, weekday: str) -> Days:
    pattern = _read_cron(tidy(f"0 0 {monthday} * {weekday}"))
    return pattern.days if pattern else Days()


def _read_time_of_day(value: object) -> tuple[str, Days]:
    """The phrase for a `repeatAt`, and the days on which it fires."""
    match = _TIME_OF_DAY.fullmatch(tidy(value)) if isinstance(value, str) else None
    if not match:
        raise InvalidSchedule(
            f'Its repeatAt {value!r:.80} is not a time of day such as "3:30pm" or "monday at 9am". '
            "Declare it anew with every()."
        )
    text = schedule_text(f"{match['weekday'] or 'day'} at {match['time']}")
    return text, read_days(match["weekday"] or "day") or Days()
