"""How many runs ended in each minute, and when each name last succeeded."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from pymongo import UpdateOne

from scheduler.model.stats import Tally
from scheduler.store.store import Store

HELPER = "history"
KEPT = timedelta(days=7)


async def record(store: Store, writer: str, minutes: Mapping[datetime, Sequence[int]]) -> None:
    """Each writer sets its own totals, so that a repeated write counts nothing twice."""
    operations = [
        UpdateOne(
            {"_id": minute},
            {"$set": {f"counts.{writer}": list(counts), "expiresAt": minute + KEPT}},
            upsert=True,
        )
        for minute, counts in minutes.items()
    ]
    (await store.helper(HELPER).bulk(operations)).duplicates()


async def record_successes(store: Store, latest: Mapping[str, datetime]) -> None:
    await store.helper("definitions").bulk(
        [UpdateOne({"_id": name}, {"$max": {"succeededAt": at}}) for name, at in latest.items()]
    )


async def last_successes(store: Store) -> dict[str, datetime | None]:
    rows = await store.helper("definitions").find({}, {"succeededAt": 1})
    return {row["_id"]: row.get("succeededAt") for row in rows}


async def tallies(store: Store, start: datetime, step: timedelta, count: int) -> list[Tally]:
    sums = [[0, 0] for _ in range(count)]
    which = {"_id": {"$gte": start, "$lt": start + step * count}}
    for row in await store.helper(HELPER).find(which):
        total = sums[(row["_id"] - start) // step]
        for succeeded, failed in row["counts"].values():
            total[0] += succeeded
            total[1] += failed
    return [Tally(start + step * n, *total) for n, total in enumerate(sums)]
