"""Many calls in quick succession, one run."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from scheduler.model.checks import Key, check_flag, check_key
from scheduler.model.clock import later
from scheduler.when import Duration, parse_duration


@dataclass(frozen=True, init=False)
class Debounce:
    """Run once no call has come for `wait`, or `max_wait` after the first, with the latest data.

    With `leading`, a call after a quiet spell runs at once, and the calls that follow it make
    one more run.
    """

    key: str
    wait: timedelta
    max_wait: timedelta | None
    leading: bool

    def __init__(
        self, key: Key, wait: Duration, max_wait: Duration | None = None, leading: bool = False
    ) -> None:
        vars(self).update(
            key=check_key(key),
            wait=parse_duration(wait),
            max_wait=None if max_wait is None else parse_duration(max_wait),
            leading=check_flag(leading, "leading"),
        )

    def due(self, first_call: datetime, now: datetime) -> datetime:
        quiet = later(now, self.wait)
        return quiet if self.max_wait is None else min(quiet, later(first_call, self.max_wait))
