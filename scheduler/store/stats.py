"""Counts of jobs by name and state, counts of runs by minute, and each name's last success."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from pymongo import UpdateOne

from scheduler.model.job import UNFINISHED, State
from scheduler.model.stats import Stats, Tally
from scheduler.store import fetch, pauses
from scheduler.store.mongo.indexes import BLOCKED, LOCK_ORDER
from scheduler.store.store import Store

HELPER = "history"
"""The helper collection with one document of run counts for each minute."""
KEPT = timedelta(days=7)


async def by_name(store: Store, *, ended: bool) -> dict[str, Stats]:
    # Each count reads only a range of the index. That is many times faster than one `$group`.
    counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for state in State if ended else UNFINISHED:
        for name in await store.jobs.distinct("name", {"name": {"$gte": ""}, "state": state}):
            which = {"name": name, "state": state}
            counts[name][state] = await store.jobs.count(which, hint="listing")
    now = store.clock.now()
    oldest = {
        name: await _oldest_due(store, name, now) for name in await fetch.due_names(store, now)
    }
    for name, blocked_at in (await _oldest_blocked(store, now)).items():
        oldest[name] = min(blocked_at, oldest.get(name) or now)
    paused = await pauses.paused(store)
    successes = await last_successes(store)
    return {
        name: Stats(
            **counts[name],
            oldest_due_age=now - at if (at := oldest.get(name)) else None,
            paused=name in paused,
            last_success_at=successes.get(name),
        )
        for name in sorted({*counts, *paused, *(name for name, at in successes.items() if at)})
    }


async def _oldest_due(store: Store, name: str, now: datetime) -> datetime | None:
    """When the oldest due job became due. It reads one job for each priority that is in use."""
    heads: list[fetch.Candidate] = []
    while True:
        below = -heads[-1].rank if heads else float("inf")
        query = fetch.due_among([name], now) | {"priority": {"$lt": below}}
        row = await store.jobs.find_one(query, fetch.ORDER_FIELDS, sort=LOCK_ORDER, hint="lock")
        if row is None or (heads and fetch.candidate(row).rank <= heads[-1].rank):
            return min((head.due_at for head in heads), default=None)
        heads.append(fetch.candidate(row))


async def _oldest_blocked(store: Store, now: datetime) -> dict[str, datetime]:
    """By name, when the oldest job that is blocked behind a key became due."""
    which = {**BLOCKED, "name": {"$gte": ""}, "lane": {"$gte": ""}, "nextRunAt": {"$lte": now}}
    oldest = {"_id": "$name", "at": {"$min": "$nextRunAt"}}
    rows = await store.jobs.aggregate([{"$match": which}, {"$group": oldest}], hint="lane")
    return {row["_id"]: row["at"] for row in rows if isinstance(row["_id"], str)}


async def record(store: Store, token: str, minutes: Mapping[datetime, Sequence[int]]) -> None:
    """Set one worker's totals, under its `token`. A repeated write counts nothing twice."""
    operations = [
        UpdateOne(
            {"_id": minute},
            {"$set": {f"counts.{token}": list(counts), "expiresAt": minute + KEPT}},
            upsert=True,
        )
        for minute, counts in minutes.items()
    ]
    (await store.helper(HELPER).bulk(operations)).duplicates()


async def record_successes(store: Store, latest: Mapping[str, datetime]) -> None:
    operations = [
        UpdateOne({"_id": name}, {"$max": {"succeededAt": at}}) for name, at in latest.items()
    ]
    (await store.helper("definitions").bulk(operations)).check()


async def last_successes(store: Store) -> dict[str, datetime | None]:
    rows = await store.helper("definitions").find({}, {"succeededAt": 1})
    return {row["_id"]: row.get("succeededAt") for row in rows}


async def tallies(store: Store, start: datetime, step: timedelta, count: int) -> list[Tally]:
    """The succeeded and failed runs of all workers, in `count` periods of length `step`."""
    sums = [[0, 0] for _ in range(count)]
    which = {"_id": {"$gte": start, "$lt": start + step * count}}
    for row in await store.helper(HELPER).find(which):
        total = sums[(row["_id"] - start) // step]
        for succeeded, failed in row["counts"].values():
            total[0] += succeeded
            total[1] += failed
    return [Tally(start + step * n, *total) for n, total in enumerate(sums)]
