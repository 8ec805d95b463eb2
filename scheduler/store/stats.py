"""Counts by name and state, read from the indexes."""

from collections import defaultdict
from datetime import datetime

from scheduler.job import State
from scheduler.stats import Stats
from scheduler.store import due, pauses
from scheduler.store.indexes import LOCK_ORDER
from scheduler.store.store import Store

_STATES = tuple(State)


async def by_name(store: Store) -> dict[str, Stats]:
    group = {"_id": {"name": "$name", "state": "$state"}, "count": {"$sum": 1}}
    counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for row in await store.jobs.aggregate([{"$group": group}], hint="listing"):
        name, state = row["_id"].get("name"), row["_id"].get("state")
        if isinstance(name, str) and state in _STATES:
            counts[name][state] = row["count"]
    now = store.clock.now()
    oldest = {name: await _oldest_due(store, name, now) for name in await due.due_names(store, now)}
    paused = await pauses.paused(store)
    return {
        name: Stats(
            **counts[name],
            oldest_due_age=now - at if (at := oldest.get(name)) else None,
            paused=name in paused,
        )
        for name in sorted({*counts, *paused})
    }


async def _oldest_due(store: Store, name: str, now: datetime) -> datetime | None:
    """One seek for each priority in use, however long the backlog."""
    heads: list[due.Candidate] = []
    while True:
        below = -heads[-1].rank if heads else float("inf")
        query = due.due_among([name], now) | {"priority": {"$lt": below}}
        row = await store.jobs.find_one(query, due.ORDER_FIELDS, sort=LOCK_ORDER, hint="lock")
        if row is None or (heads and due.candidate(row).rank <= heads[-1].rank):
            return min((head.due_at for head in heads), default=None)
        heads.append(due.candidate(row))
