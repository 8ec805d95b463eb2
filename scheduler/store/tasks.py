"""A task list: the jobs of one name with `type: "task"`, each keyed by its id."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pymongo import InsertOne

from scheduler.errors import Refused
from scheduler.model.arguments import Payload
from scheduler.model.job import UNFINISHED, State
from scheduler.model.options import Options
from scheduler.model.selector import Selector
from scheduler.store import enqueue, query
from scheduler.store.documents import KNOWN_FORMAT, read_locked
from scheduler.store.fetch import Candidate, due
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.indexes import LOCK_ORDER
from scheduler.store.rescue import take_back
from scheduler.store.store import Store

_TASK = {"type": "task"}
_KEYED = {**_TASK, "keyScope": "key"}
_ROW = {"name": 1, "nextRunAt": 1, "losses": 1, "size": {"$bsonSize": "$$ROOT"}}
_PAGE = 1000


def _of(name: str) -> Document:
    return {"name": name, **_TASK}


async def add(store: Store, name: str, items: Sequence[tuple[str, dict[str, Any]]]) -> int:
    """Add each `(id, data)` whose id is new, and count them."""
    now = store.clock.now()
    common = enqueue.template(name, Options(), 0, now, now) | _KEYED
    jobs = enqueue.new_jobs(store, common, [Payload(data) for _, data in items])
    written = await store.jobs.bulk(
        [InsertOne(job | {"key": key}) for job, (key, _) in zip(jobs, items, strict=True)]
    )
    return len(items) - len(written.duplicates())


def _pending(store: Store, name: str, data: dict[str, Any]) -> Document:
    wanted = query.matching(Selector(data=data))
    return {**_of(name), **due(store.clock.now()), "priority": 0, **wanted}


async def first(
    store: Store, name: str, data: dict[str, Any], limit: int, start: Candidate | None
) -> list[Document]:
    """A row for each of the first pending tasks, from `start` on."""
    pending = _pending(store, name, data)
    ranges: list[Document] = [{}]
    if start:
        # Two seeks, because the tasks of one batch are all due in the same millisecond.
        ranges = [
            {"nextRunAt": start.due_at, "_id": {"$gte": start.id}},
            {"nextRunAt": pending["nextRunAt"] | {"$gt": start.due_at}},
        ]
    rows: list[Document] = []
    for part in ranges:
        if left := limit - len(rows):
            rows += await store.jobs.find(
                pending | part, _ROW, sort=LOCK_ORDER, limit=left, hint="lock"
            )
    return rows


async def sample(store: Store, name: str, data: dict[str, Any], size: int) -> list[Document]:
    """Rows for the pending tasks among `size` random jobs of the whole collection."""
    stages = [{"$sample": {"size": size}}, {"$match": _pending(store, name, data)}]
    with suppress(Refused):  # The server gives up when it draws the same documents too often.
        return await store.jobs.aggregate([*stages, {"$project": _ROW}])
    return []


async def rescue(store: Store, name: str, lifetime: timedelta) -> None:
    """Take back the list's expired locks."""
    while True:
        now = store.clock.now()
        overdue = {**_of(name), **KNOWN_FORMAT, "state": "running", "lockExpiresAt": {"$lt": now}}
        rows = await store.jobs.find(overdue, {"data": 0, "result": 0}, limit=_PAGE, hint="running")
        jobs = [read_locked(row) for row in rows]
        if len(await take_back(store, jobs, now, lifetime, lambda _: None)) < _PAGE:
            return


async def any_open(store: Store, name: str) -> bool:
    """Whether a task is running, or is pending and not disabled."""
    running = {**_of(name), **KNOWN_FORMAT, "state": "running"}
    queued = {**_of(name), **KNOWN_FORMAT, "state": "queued", "disabled": None}
    # One that changes state between two looks is seen by the third.
    for which in (running, queued, running):
        if await store.jobs.find_one(which, {"_id": 1}, hint="listing"):
            return True
    return False


async def get(store: Store, name: str, key: str) -> Document | None:
    return await store.jobs.find_one({"name": name, "key": key, **_KEYED})


async def count(store: Store, name: str, *states: State) -> int:
    # By name alone, which the index answers without reading a document.
    return await query.count(store, Selector(name=name, state=states))


def pages(
    store: Store, name: str, states: tuple[State, ...] = UNFINISHED
) -> AsyncIterator[list[Document]]:
    return query.pages(store, Selector(name=name, state=states, where=_TASK), 200)


async def purge(store: Store, name: str) -> int:
    """Delete a page at a time, so that no list is too long for the operation timeout."""
    deleted = 0
    async for page in query.pages(
        store, Selector(name=name, where=_TASK), _PAGE, fields={"_id": 1}
    ):
        ids = {"$in": [row["_id"] for row in page]}
        deleted += await store.jobs.delete({"_id": ids, "name": name})
    return deleted
