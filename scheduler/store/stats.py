"""Counts of jobs by name and state, and each name's last success."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from pymongo import UpdateOne

from scheduler.model.job import UNFINISHED, State
from scheduler.model.stats import Stats
from scheduler.model.timings import Timings
from scheduler.store import fetch, history, pauses
from scheduler.store.mongo.driver import Filter
from scheduler.store.mongo.indexes import BLOCKED, LOCK_ORDER
from scheduler.store.store import Store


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
    failing = await _failing_schedules(store)
    timings = await history.last_hour(store) if ended else {}
    return {
        name: Stats(
            **counts[name],
            oldest_due_age=now - at if (at := oldest.get(name)) else None,
            paused=name in paused,
            last_success_at=successes.get(name),
            failing_schedules=failing.get(name, 0),
            **timings.get(name, Timings()).percentiles(),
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


async def _failing_schedules(store: Store) -> dict[str, int]:
    which = {
        "name": {"$gte": ""},
        "state": {"$in": UNFINISHED},
        "failReason": {"$exists": True},
        "failedTickAt": {"$exists": True},
    }
    stages: list[Filter] = [{"$match": which}, {"$group": {"_id": "$name", "count": {"$sum": 1}}}]
    rows = await store.jobs.aggregate(stages, hint="failing")
    return {row["_id"]: row["count"] for row in rows if isinstance(row["_id"], str)}


async def record_successes(store: Store, latest: Mapping[str, datetime]) -> None:
    operations = [
        UpdateOne({"_id": name}, {"$max": {"succeededAt": at}}) for name, at in latest.items()
    ]
    (await store.helper("definitions").bulk(operations)).check()


async def last_successes(store: Store) -> dict[str, datetime | None]:
    rows = await store.helper("definitions").find({}, {"succeededAt": 1})
    return {row["_id"]: row.get("succeededAt") for row in rows}
