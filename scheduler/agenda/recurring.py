"""The timing of one of Agenda's repeating jobs, as a schedule that goes on where Agenda stopped."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from scheduler.agenda.rhythm import interval_text, read_interval, read_line, read_time_of_day
from scheduler.agenda.source import AgendaJob
from scheduler.errors import InvalidSchedule
from scheduler.model.arguments import Payload
from scheduler.model.clock import EPOCH
from scheduler.model.recurring import Timing, read_declaration
from scheduler.when import Timetable, parse_zone
from scheduler.when.patterns import Days

_INSTANT = timedelta(milliseconds=1)
_DAY = timedelta(days=1)
_QUARTER_HOUR = timedelta(minutes=15)
_WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")


@dataclass(frozen=True, slots=True)
class Recurrence:
    timing: Timing
    due: datetime | None
    origin: datetime
    """Declared at this moment, the schedule has `due` as its first tick, if that is a tick."""


def read_recurrence(
    job: AgendaJob, server_zone: str | None, default_zone: str, now: datetime, notes: list[str]
) -> Recurrence:
    """`server_zone` is that of Agenda's process, if the user has said. No document holds it."""
    get, due = job.document.get, job.due
    interval, own_zone = get("repeatInterval"), get("repeatTimezone") or None
    # Agenda reads repeatAt on the server's clock, whatever the job's zone.
    stated = (own_zone or server_zone) if interval else server_zone
    zone = parse_zone(stated or own_zone or default_zone).key
    length, days = read_interval(interval, job.version) if interval else None, Days()
    if length is not None:
        text = interval_text(interval, length, zone)
        if isinstance(interval, str) and text != interval.strip():
            notes.append(f"Agenda runs {interval!r:.80} every {text}, and so does the copy.")
    elif interval:
        text, days = read_line(interval, job.version)
    else:
        text, days = read_time_of_day(get("repeatAt"))
        if due and job.started:  # Agenda leaves the milliseconds of the last run in it.
            due = due.replace(microsecond=0)

    start = end = None
    skip_days: list[str] = []
    if job.version == 5 and (length is not None or not interval):
        if ignored := [field for field in ("startDate", "endDate", "skipDays") if get(field)]:
            notes.append(f"Left out {', '.join(ignored)}, which Agenda 5 applies only to cron.")
    else:
        server = server_zone or default_zone
        start, end = (_bound(job, field, server) for field in ("startDate", "endDate"))
        skip_days = _skip_days(get("skipDays"), length, days)

    if length is None and not (own_zone and interval):
        held_to_start = due and start and not (due - start) % _DAY
        if due and not held_to_start and _is_tick_elsewhere(due, text, zone):
            doubt = f"Agenda's next run is not a time that {text!r:.80} gives in {zone}."
            if not stated:
                raise InvalidSchedule(f"{doubt} Give the zone of Agenda's server with --timezone.")
            notes.append(f"{doubt} Check that this was the zone of Agenda's server.")
        elif not stated:
            notes.append(f"It ran in the zone of Agenda's server, which is taken to be {zone}.")

    # An interval counts from its start, so it keeps one only if Agenda has yet to move there.
    if start and (start <= now or (length is not None and due and start <= due)):
        start = None
    options = {"timezone": zone, "start": start, "end": end, "skip_days": skip_days or None}
    timing = read_declaration(text, "", Payload({}), options, zone).timing
    return Recurrence(timing, due, due - (length or _INSTANT) if due else now)


def _is_tick(moment: datetime, text: str, zone: str) -> bool:
    return Timetable(text, zone, EPOCH).after(moment - _INSTANT) == moment


def _is_tick_elsewhere(moment: datetime, text: str, zone: str) -> bool:
    """Whether it is no tick in this zone, but one at some other offset from UTC."""
    if moment.microsecond or _is_tick(moment, text, zone):
        return False
    return any(_is_tick(moment + n * _QUARTER_HOUR, text, "UTC") for n in range(-48, 57))


def _bound(job: AgendaJob, field: str, server_zone: str) -> datetime | None:
    value = job.document.get(field)
    if not value:
        return None
    try:  # Agenda 5 stores whatever it was given.
        if isinstance(value, int | float):
            value = EPOCH + timedelta(milliseconds=value)
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise InvalidSchedule(f"Its {field} {value!r:.80} is not a date.") from None
    server = parse_zone(server_zone)
    moment = moment if moment.tzinfo else moment.replace(tzinfo=server)
    if job.version != 5:
        return moment
    # Agenda 5 takes the minute that the server's clock shows, and reads it in the job's zone.
    zone = parse_zone(job.document.get("repeatTimezone") or "UTC")
    return moment.astimezone(server).replace(second=0, microsecond=0, tzinfo=zone)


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
