"""The changes that `app.update` takes, and their validation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_keywords
from scheduler.model.options import CommonOptions, Options, read_options
from scheduler.model.recurring import Every, Missed
from scheduler.model.retry import Retry
from scheduler.when import DaysToSkip, Duration, Moment

TIMING = ("every", "timezone", "start", "end", "times", "skip_days", "missed", "spread")


class Changes(CommonOptions, total=False):
    """What `update` changes. What is not named stays, and `None` removes an option.

    `timezone` and the names from `every` on are only for schedules. See `RepeatOptions`.
    """

    data: Mapping[str, Any]
    """The arguments to set. The others stay."""
    every: Every
    """The schedule's new interval, cron line or phrase."""
    start: Moment | None
    """No tick is earlier."""
    end: Moment | None
    """No tick is later."""
    times: int | None
    """The number of runs, counting those that the schedule has had."""
    skip_days: DaysToSkip | None
    """The weekdays and dates to leave out. They replace the schedule's present ones."""
    missed: Missed | None
    """What to do with the ticks that passed during downtime or a long run."""
    spread: Duration | None
    """Delay each key by its own fixed share of this duration."""


@dataclass(frozen=True, slots=True)
class Update:
    """`Changes` that are validated as far as that is possible without a job."""

    named: frozenset[str]
    options: Options
    data: Mapping[str, Any]
    timing: Mapping[str, Any]
    restart: bool


def read_update(changes: object, restart: bool) -> Update:
    if not isinstance(changes, Mapping) or not changes:
        raise InvalidArguments(
            f'Say what to change, with a dict such as {{"priority": "high"}}, not {changes!r:.80}.'
        )
    check_keywords(changes, Changes.__optional_keys__, "change")
    for word in ("data", "meta", "every", "timezone", "priority"):
        if word in changes and changes[word] is None:
            raise InvalidArguments(f"{word} cannot be removed. Give a value, or leave it out.")
    if not isinstance(data := changes.get("data", {}), Mapping):
        raise InvalidArguments(f"data must be a dict of arguments, not a {type(data).__name__}.")
    common = {word: changes[word] for word in CommonOptions.__optional_keys__ if word in changes}
    if isinstance(common.get("retry"), Mapping):  # The form that `Job.options` has.
        check_keywords(common["retry"], _RETRY_FIELDS)
        common["retry"] = Retry(**common["retry"])
    options = read_options(common, CommonOptions.__optional_keys__)
    timing = {word: changes[word] for word in TIMING if word in changes}
    return Update(frozenset(changes), options, data, timing, restart)


_RETRY_FIELDS = frozenset(("attempts", "backoff", "delay", "max_delay", "jitter"))
