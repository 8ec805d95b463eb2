"""Where workers that compete say which jobs they are about to lock.

A reservation only saves work. It never stops a lock, and one that is lost costs a few misses.
"""

import logging
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence

from bson import ObjectId

from scheduler.errors import Refused
from scheduler.store.fetch import Candidate
from scheduler.store.mongo.driver import Slow
from scheduler.store.mongo.skip_locked import WRITE_TIMEOUT
from scheduler.store.store import Store

log = logging.getLogger("scheduler")

LIFETIME_MS = 250


async def reserve(
    store: Store,
    worker: str,
    entry: str,
    jobs: Sequence[Candidate],
    rooms: Mapping[str, int],
    count: int,
) -> set[ObjectId]:
    """Reserve the first `count` jobs that are free and that their name has room for.

    That replaces the worker's last `entry` of that name. Returns the jobs that others have.
    """
    offered = {_place(job): job for job in jobs}
    by_name: defaultdict[str, list[bytes]] = defaultdict(list)
    for place, job in offered.items():
        by_name[job.name].append(place)
    free = [
        {"$minN": {"n": rooms[name], "input": {"$setDifference": [{"$literal": some}, "$taken"]}}}
        for name, some in by_name.items()
    ]
    me, key = {"$literal": worker}, {"$literal": [worker, entry]}
    new = {
        "key": key,
        "until": {"$add": ["$$NOW", LIFETIME_MS]},
        "jobs": {"$minN": {"n": count, "input": {"$concatArrays": free}}},
    }
    stays = {"$and": [{"$gt": ["$$this.until", "$$NOW"]}, {"$ne": ["$$this.key", key]}]}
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
        entries = (await store.driver.write_once(command, WRITE_TIMEOUT))["value"]["entries"]
    except (Refused, Slow) as error:
        log.debug("No reservation, so more locks may miss. %s", error)
        return set()
    taken = (place for one in entries if one["key"][0] != worker for place in one["jobs"])
    return {offered[place].id for place in taken if place in offered}


def _place(job: Candidate) -> bytes:
    """Sorts as the job does. Floats sort as their bytes do, once they are shifted above zero."""
    return struct.pack(">dd12s", job.rank + 1e6, job.due_at.timestamp() + 1e11, job.id.binary)
