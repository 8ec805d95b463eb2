"""The filters for jobs that have not started within their `expires`. No I/O.

A job stores only the duration, and only if its call gave one. No deadline is stored, so whatever
moves a job's due time moves its deadline too. A schedule matches no filter here: it is locked as
usual, and a gate drops the tick.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from scheduler.model.clock import EPOCH
from scheduler.store.mongo.driver import Document

NOT_STARTED = {"scheduledAt": None, "repeatInterval": None}
WITH_OWN_EXPIRES = {
    "expires": {"$gt": 0},
    "state": {"$in": ["queued", "waiting"]},
    "awaits": None,
    "disabled": None,
    **NOT_STARTED,
}
"""The filter of the index `expires`."""


def past_definitions(expires: timedelta, now: datetime) -> Document:
    """Selects the jobs that have no `expires` of their own, and are past this one."""
    return {**NOT_STARTED, "expires": None, "nextRunAt": {"$lt": now - min(expires, now - EPOCH)}}


def past_own(now: datetime, margin: timedelta = timedelta(0)) -> Document:
    """Selects the jobs that are past their own `expires`, or within `margin` of that."""
    # The server may evaluate these for a document with a value of any type.
    due_at = {"$convert": {"input": "$nextRunAt", "to": "date", "onError": now}}
    seconds = {"$convert": {"input": "$expires", "to": "double", "onError": 0}}
    left = {"$subtract": [seconds, {"$divide": [{"$subtract": [now, due_at]}, 1000]}]}
    least = {"$min": [margin.total_seconds(), {"$divide": [seconds, 2]}]}
    return {**NOT_STARTED, "expires": {"$gt": 0}, "$expr": {"$lt": [left, least]}}


@dataclass(slots=True)
class Expiring:
    """Which jobs may expire, as far as a worker knows. Its reads leave out those that have."""

    names: dict[str, timedelta] = field(default_factory=dict)
    """The `expires` of the definitions that have one."""
    any_own: bool = False
    """Whether a job with an `expires` of its own is due."""

    def live(self, names: Iterable[str], now: datetime, margin: timedelta) -> Document:
        """Selects the jobs with `margin` left, or half their `expires`. Empty if none can expire.

        The oldest live job of a backlog is always about to expire. Without the margin, a worker
        could choose only jobs that expire before their locks are taken, and never start one.
        """
        expired = [
            {"name": name} | past_definitions(expires - min(margin, expires / 2), now)
            for name in (names if self.names else ())
            if (expires := self.names.get(name))
        ]
        if self.any_own:
            expired.append(past_own(now, margin))
        return {"$nor": expired} if expired else {}
