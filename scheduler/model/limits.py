"""Limits that hold across all workers."""

import re
from dataclasses import dataclass
from datetime import timedelta

from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_count
from scheduler.when import Duration, parse_duration

MAX_PERIOD = timedelta(days=3660)
_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Limit:
    """A `global_limit`: how many jobs may run at once across all workers.

    `Limit(1, per="account_id")` runs each account's due jobs one at a time, in order.

    Raises:
        InvalidArguments: `n` is not a whole number from 1 up, or `per` is not a name.
    """

    n: int
    """The most jobs that run at once."""
    per: str | None = None
    """The name of an argument. Each of its values has its own limit."""

    def __post_init__(self) -> None:
        check_count(self.n, "A limit")
        _check_per(self.per)


@dataclass(frozen=True, init=False)
class Rate:
    """A rate for `rate_limit` or `app.throttle`, such as `Rate(100, "1 minute")`.

    No window of the period's length holds more than `n` starts. They may come in one burst.

    Raises:
        InvalidArguments: `n` or `period` is out of range, or `per` is not a name.
        InvalidSchedule: `period` cannot be read.
    """

    n: int
    """The most starts in one period."""
    period: timedelta
    """A duration from a millisecond to ten years."""
    per: str | None
    """The name of an argument. Each of its values has its own rate."""

    def __init__(self, n: int, period: Duration, per: str | None = None) -> None:
        span = parse_duration(period)
        if not timedelta(milliseconds=1) <= span <= MAX_PERIOD:
            raise InvalidArguments(
                f"A rate's period is from a millisecond to ten years, not {period!r:.80}."
            )
        vars(self).update(n=check_count(n, "A rate's count"), period=span, per=_check_per(per))


@dataclass(frozen=True, slots=True)
class Limits:
    """The `global_limit` and `rate_limit` of one definition, which share one `per`."""

    at_once: Limit | None
    rate: Rate | None
    per: str | None
    added: bool = False
    """Whether an override has added `at_once`, so that jobs may have started without it."""

    def __str__(self) -> str:
        parts = []
        if limit := self.at_once:
            parts.append(f"{limit.n} at once" + (f" per {limit.per}" if limit.per else ""))
        if rate := self.rate:
            per = f" per {rate.per}" if rate.per else ""
            parts.append(f"{rate.n} starts in {rate.period.total_seconds():g} s{per}")
        return " and ".join(parts)


def read_limits(at_once: object, rate: object, batch_lock: bool = False) -> Limits | None:
    if at_once is None and rate is None:
        return None
    if batch_lock:
        raise InvalidArguments(
            "batch_lock does not combine with global_limit or rate_limit, which admit jobs "
            "one by one. Leave one of them out."
        )
    if at_once is not None and not isinstance(at_once, Limit):
        at_once = Limit(check_count(at_once, "global_limit"))
    rate = None if rate is None else check_rate(rate)
    pers = sorted({one.per for one in (at_once, rate) if one and one.per})
    if len(pers) > 1:
        raise InvalidArguments(
            f"global_limit and rate_limit cannot be per different arguments ({', '.join(pers)}): "
            "a job waits behind one key. Call app.throttle in the handler for the rate."
        )
    return Limits(at_once, rate, pers[0] if pers else None)


def check_rate(rate: object) -> Rate:
    if not isinstance(rate, Rate):
        raise InvalidArguments(f'Write a rate as Rate(100, "1 minute"), not {rate!r:.80}.')
    return rate


def parse_rate(text: str, per: str | None = None) -> Rate:
    found = re.fullmatch(r"([0-9]{1,10}) *(?:/|per )(.+)", text.strip())
    if not found:
        raise InvalidArguments(f'Write a rate as "100/minute" or "5/10 seconds", not {text!r:.80}.')
    return Rate(int(found[1]), found[2].strip(), per)


def format_rate(rate: Rate) -> str:
    """The text that `parse_rate` reads. It leaves out `per`."""
    seconds = rate.period.total_seconds()
    unit = next((unit for unit, size in _UNITS.items() if not seconds % size), "second")
    count = seconds / _UNITS[unit]
    return f"{rate.n}/{unit}" if count == 1 else f"{rate.n}/{count:.15g} {unit}s"


def _check_per(per: object) -> str | None:
    if per is None or (isinstance(per, str) and per.isidentifier()):
        return per
    raise InvalidArguments(f"per is the name of one of the handler's arguments, not {per!r:.80}.")
