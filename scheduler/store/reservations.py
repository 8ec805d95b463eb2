"""Where workers that compete say which jobs they are about to lock.

A reservation only saves work. It never stops a lock, and one that is lost costs a few misses.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bson import ObjectId

from scheduler.store.driver import Document, Duplicate, Slow
from scheduler.store.due import Candidate
from scheduler.store.store import Store

_LIFETIME_MS = 250
_PATIENCE = 0.5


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
    ids, me = "$$ids", {"$literal": worker}
    by_name: defaultdict[str, list[ObjectId]] = defaultdict(list)
    for job in jobs:
        by_name[job.name].append(job.id)

    def first_free(name: str) -> Document:
        own = ids if len(by_name) == 1 else {"$literal": by_name[name]}
        free = {"$setDifference": [own, "$taken"]}
        places = {"$map": {"input": free, "in": {"$indexOfArray": [ids, "$$this"]}}}
        return {"$minN": {"n": rooms[name], "input": places}}

    places = {"$minN": {"n": count, "input": {"$concatArrays": list(map(first_free, by_name))}}}
    key = {"$literal": [worker, entry]}
    new = {
        "key": key,
        "until": {"$add": ["$$NOW", _LIFETIME_MS]},
        "jobs": {"$map": {"input": places, "in": {"$arrayElemAt": [ids, "$$this"]}}},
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
        {"$set": {"taken": {"$setIntersection": [ids, {"$reduce": all_theirs}]}}},
        {"$set": {"entries": {"$concatArrays": ["$entries", [new]]}}},
    ]
    command = {
        "findAndModify": store.helper("reservations").name,
        "query": {"_id": 0},
        "let": {"ids": {"$literal": [job.id for job in jobs]}},
        "update": stages,
        "fields": {"taken": 1},
        "upsert": True,
        "new": True,
    }
    try:
        return set((await store.driver.write_once(command, _PATIENCE))["value"]["taken"])
    except (Duplicate, Slow):
        return set()
