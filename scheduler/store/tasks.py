"""The queries of task lists. A task is a job with `type: "task"`, and its id is the job's key."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pymongo import InsertOne

from scheduler.errors import Refused
from scheduler.model.arguments import Payload
from scheduler.model.job import Job, State
from scheduler.model.options import Options
from scheduler.model.selector import Selector
from scheduler.store import enqueue, fetch, query
from scheduler.store.documents import KNOWN_FORMAT, read_job
from scheduler.store.fetch import Candidate
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.index_builder import IndexBuilder
from scheduler.store.rescue import expired, take_back
from scheduler.store.store import Store

_TASK = {"type": "task"}
_KEYED = {**_TASK, "keyScope": "key"}
_PAGE = 1000


async def add(store: Store, name: str, items: Sequence[tuple[str, dict[str, Any]]]) -> int:
    """Add each `(id, data)` whose id is new, and return how many were new."""
    IndexBuilder.of(store).require_unique_keys()
    now = store.clock.now()
    common = enqueue.template(name, Options(), 0, now, now) | _KEYED
    jobs = enqueue.new_jobs(store, common, [Payload(data) for _, data in items])
    written = await store.jobs.bulk(
        [InsertOne(job | {"key": key}) for job, (key, _) in zip(jobs, items, strict=True)]
    )
    return len(items) - len(written.duplicates())


async def pending(
    store: Store, name: str, data: dict[str, Any], limit: int, start: Candidate
) -> list[Candidate]:
    """The first pending tasks that have these values in their data, from a cursor's `start`."""
    # Without the fall-back, which would make every read at the end of a long list slow.
    rows = await fetch.first_due(store, [name], limit, start, only=_having(data), fall_back=False)
    return [fetch.candidate(row) for row in rows]


async def sample(store: Store, name: str, data: dict[str, Any], size: int) -> list[Candidate]:
    """The pending tasks with these values among `size` random jobs of the whole collection."""
    which = fetch.due_among([name], store.clock.now()) | _having(data)
    stages: list[Document] = [{"$sample": {"size": size}}, {"$match": which}]
    with suppress(Refused):  # The server gives up when it draws the same documents too often.
        rows = await store.jobs.aggregate([*stages, {"$project": fetch.ORDER_FIELDS}])
        return [fetch.candidate(row) for row in rows]
    return []


async def rescue(store: Store, name: str, lifetime: timedelta) -> None:
    """Take back the list's expired locks."""
    while jobs := await expired(store, now := store.clock.now(), _PAGE, _of(name)):
        if len(await take_back(store, jobs, now, lifetime, lambda _: None)) < _PAGE:
            return


async def any_open(store: Store, name: str) -> bool:
    """Whether a task is running, or is pending and not disabled."""
    running = {**_of(name), **KNOWN_FORMAT, "state": "running"}
    queued = {**_of(name), **KNOWN_FORMAT, "state": "queued", "disabled": None}
    # If a task changes its state between the first two queries, the third finds it.
    for which in (running, queued, running):
        if await store.jobs.find_one(which, {"_id": 1}, hint="listing"):
            return True
    return False


async def get(store: Store, name: str, key: str) -> Job | None:
    document = await store.jobs.find_one({"name": name, "key": key, **_KEYED})
    return read_job(document) if document else None


async def count(store: Store, name: str, *states: State) -> int:
    # It leaves out `type`, so that the index gives the count and no document is read.
    return await query.count(store, Selector(name=name, state=states))


async def listed(store: Store, name: str, states: tuple[State, ...]) -> AsyncIterator[Job]:
    async for page in query.pages(store, Selector(name=name, state=states, where=_TASK), 200):
        for document in page:
            yield read_job(document)


async def purge(store: Store, name: str) -> int:
    """Delete a page at a time, so that no list is too long for the operation timeout."""
    deleted = 0
    async for page in query.pages(
        store, Selector(name=name, where=_TASK), _PAGE, fields={"_id": 1}
    ):
        ids = {"$in": [row["_id"] for row in page]}
        deleted += await store.jobs.delete({"_id": ids, "name": name})
    return deleted


def _of(name: str) -> Document:
    return {"name": name, **_TASK}


def _having(data: dict[str, Any]) -> Document:
    return {**_TASK, **fetch.ONE_NAME, **query.matching(Selector(data=data))}
