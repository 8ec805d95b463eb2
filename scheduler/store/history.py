"""Counts and timings of runs: for each minute, one document of all names and one of each name.

A worker adds to the histograms, and in the same write sets its own totals under its token. The
write matches only the totals that it follows, so a repeated write counts nothing twice.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pymongo import UpdateOne

from scheduler.model.clock import EPOCH
from scheduler.model.stats import Tally
from scheduler.model.timings import Timings
from scheduler.store.mongo.driver import Document
from scheduler.store.query import chunks
from scheduler.store.store import Store

HELPER = "history"
KEPT = timedelta(days=7)
MINUTE = timedelta(minutes=1)

_PAGE = 500
"""Documents in one reply. They are added up on the caller's event loop."""


class Increment(NamedTuple):
    """The runs that one worker adds to one document."""

    minute: datetime
    name: str | None
    """None for the document of all names."""
    token: str
    before: tuple[int, int]
    """The succeeded and failed runs that are stored under `token`."""
    timings: Timings

    @property
    def after(self) -> tuple[int, int]:
        return self.before[0] + self.timings.succeeded, self.before[1] + self.timings.failed


def minute_of(at: datetime) -> datetime:
    return at.replace(second=0, microsecond=0, tzinfo=UTC)


def _id(minute: datetime, name: str | None) -> datetime | str:
    """The time comes first, so that the `_id` index also finds the last hour of every name."""
    return minute if name is None else f"{(minute - EPOCH) // MINUTE:010}:{name}"


async def record(store: Store, increments: Sequence[Increment]) -> None:
    """Safe to repeat. Send a token's next increment only after this call has succeeded."""
    operations = [_operation(one) for one in increments]
    # A duplicate means that the increment is stored, or that another worker has just created the
    # document. The second try is for the second case.
    for _ in range(2):
        if operations:
            written = await store.helper(HELPER).bulk(operations)
            operations = [operations[n] for n in written.duplicates()]


def _operation(one: Increment) -> UpdateOne:
    totals = f"counts.{one.token}"
    added = {f"runTimes.{bucket}": count for bucket, count in one.timings.run_times.items()}
    added |= {f"lateness.{bucket}": count for bucket, count in one.timings.lateness.items()}
    return UpdateOne(
        {"_id": _id(one.minute, one.name), totals: one.before if any(one.before) else None},
        {"$set": {totals: one.after, "expiresAt": one.minute + KEPT}, "$inc": added},
        upsert=True,
    )


async def tallies(
    store: Store, start: datetime, step: timedelta, count: int, name: str | None
) -> list[Tally]:
    """The runs of all workers, in `count` periods of length `step`."""
    sums = [Timings() for _ in range(count)]
    periods = {
        _id(start + MINUTE * n, name): MINUTE * n // step for n in range(step * count // MINUTE)
    }
    for ids in chunks(list(periods), _PAGE):
        for row in await store.helper(HELPER).find({"_id": {"$in": ids}}):
            _add(row, sums[periods[row["_id"]]])
    return [
        Tally(start + step * n, one.succeeded, one.failed, **one.percentiles())
        for n, one in enumerate(sums)
    ]


async def last_hour(store: Store) -> defaultdict[str, Timings]:
    """By name, the runs of this minute and the 59 before it."""
    sums: defaultdict[str, Timings] = defaultdict(Timings)
    now = minute_of(store.clock.now())
    async for row in _between(store, _id(now - 59 * MINUTE, ""), _id(now + MINUTE, "")):
        _add(row, sums[row["_id"].partition(":")[2]])
    return sums


async def _between(store: Store, after: object, before: object) -> AsyncIterator[Document]:
    while True:
        which = {"_id": {"$gt": after, "$lt": before}}
        rows = await store.helper(HELPER).find(which, sort={"_id": 1}, limit=_PAGE)
        for row in rows:
            yield row
        if len(rows) < _PAGE:
            return
        after = rows[-1]["_id"]


def _add(row: Document, total: Timings) -> None:
    for succeeded, failed in row["counts"].values():
        total.succeeded += succeeded
        total.failed += failed
    for field, counts in (("runTimes", total.run_times), ("lateness", total.lateness)):
        for bucket, count in row.get(field, {}).items():
            counts[int(bucket)] += count
