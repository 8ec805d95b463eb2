"""Where competing workers say which jobs they are about to lock.

All reservations are in one document, and one update reads the others' and adds the caller's own.
So two workers never reserve the same job. A reservation only saves work: it never stops a lock,
and if one is lost, a few locks miss.
"""

import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bson import ObjectId

from scheduler.errors import Refused
from scheduler.logs import log
from scheduler.store.fetch import Candidate
from scheduler.store.mongo.errors import Slow
from scheduler.store.store import Store

LIFETIME = 0.25
"""Seconds that a reservation lasts, beyond the calls that use it."""


class Reserved(NamedTuple):
    ours: set[ObjectId]
    theirs: set[ObjectId]


async def reserve(
    store: Store,
    worker: str,
    entry: str,
    jobs: Sequence[Candidate],
    rooms: Mapping[str, int],
    count: int,
) -> Reserved:
    """Reserve the first `count` jobs that are free and that their name has room for.

    This replaces the worker's last reservation that had the same `entry`.
    """
    offered = {_sort_key(job): job for job in jobs}
    by_name: defaultdict[str, list[bytes]] = defaultdict(list)
    for key, job in offered.items():
        by_name[job.name].append(key)
    free = [_first_free(some, rooms[name]) for name, some in by_name.items()]
    me, own_entry = {"$literal": worker}, {"$literal": [worker, entry]}
    lifetime_ms = int((LIFETIME + 3 * store.driver.latency.write.seconds) * 1000)
    new = {
        "key": own_entry,
        "until": {"$add": ["$$NOW", lifetime_ms]},
        "jobs": {"$minN": {"n": count, "input": {"$concatArrays": free}}},
    }
    stays = {"$and": [{"$gt": ["$$this.until", "$$NOW"]}, {"$ne": ["$$this.key", own_entry]}]}
    theirs = {"$cond": [{"$eq": [{"$first": "$$this.key"}, me]}, [], "$$this.jobs"]}
    all_theirs = {
        "input": "$entries",
        "initialValue": [],
        "in": {"$concatArrays": ["$$value", theirs]},
    }
    stages = [
        {"$set": {"entries": {"$filter": {"input": {"$ifNull": ["$entries", []]}, "cond": stays}}}},
        {"$set": {"taken": {"$reduce": all_theirs}}},
        {"$project": {"entries": {"$concatArrays": ["$entries", [new]]}}},
    ]
    command = {
        "findAndModify": store.helper("reservations").name,
        "query": {"_id": 0},
        "update": stages,
        "upsert": True,
        "new": True,
    }
    try:
        reply = await store.driver.write_once(command, store.driver.latency.write_timeout)
    except (Refused, Slow) as error:
        log.debug("No reservation, so more locks may miss. %s", error)
        return Reserved(set(), set())
    entries = reply["value"]["entries"]
    taken = (job for one in entries if one["key"][0] != worker for job in one["jobs"])
    return Reserved(
        ours={offered[job].id for job in entries[-1]["jobs"]},
        theirs={offered[job].id for job in taken if job in offered},
    )


def _first_free(keys: list[bytes], count: int) -> dict[str, object]:
    """An expression for the first of these keys that are not taken."""
    if keys == sorted(keys):  # A set operation is faster, but keeps no order.
        return {"$minN": {"n": count, "input": {"$setDifference": [{"$literal": keys}, "$taken"]}}}
    is_free = {"$not": {"$in": ["$$this", "$taken"]}}
    return {"$filter": {"input": {"$literal": keys}, "cond": is_free, "limit": count}}


def _sort_key(job: Candidate) -> bytes:
    """Bytes that sort as the job does. The numbers are shifted, as only positive ones sort so."""
    return struct.pack(">dd12s", job.rank + 1e6, job.due_at.timestamp() + 1e11, job.id.binary)
