"""Finds and locks a list's tasks, at the same cost wherever in the list they are."""

import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from random import shuffle
from typing import Any, TypeVar

from bson import ObjectId

from scheduler.blocking import shielded
from scheduler.errors import SchedulerError
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Report
from scheduler.model.retry import POISON_TASK_LOSSES, Retry
from scheduler.runtime import Calls, Runtime, process_name
from scheduler.store import tasks
from scheduler.store.fetch import Candidate, candidate
from scheduler.store.lock import Claim, confirm, lock_many, lock_one
from scheduler.store.mongo.driver import Document, Slow
from scheduler.store.release import Completion, release
from scheduler.store.store import Store
from scheduler.tasks.hold import GIVEN_BACK, Hold

T = TypeVar("T")

_FEW = 8
_SAMPLE = 100
_MAX_BATCH_BYTES = 16_000_000
_MAX_BOOKMARKS = 1000


@dataclass(slots=True)
class Bookmark:
    """Where the first pending task was last seen.

    A look from the head wades through the index entries of taken tasks, which a replica set keeps
    for minutes, and through the tasks that a condition rules out. It is still needed now and then,
    for tasks that came back.
    """

    start: Candidate | None = None
    good_until: float = 0.0


Bookmarks = dict[str, dict[str, Bookmark]]
"""By list, then by condition."""


class TaskFetcher(Calls):
    def __init__(
        self, runtime: Runtime, name: str, retry: Retry, bookmarks: Bookmarks, *, blocking: bool
    ) -> None:
        super().__init__(runtime, blocking=blocking)
        self.name = name
        self._retry = retry
        self._bookmarks = bookmarks

    def rewind(self) -> None:
        self._bookmarks.pop(self.name, None)

    async def one(self, data: dict[str, Any], random: bool) -> Hold | None:
        store, heartbeat = await self._write_store(), await self._heartbeat()
        claim = self._claim()
        while rows := await (self._any(store, data) if random else self._first(store, data, _FEW)):
            blocked = 0
            for row in rows:
                sent, token = time.monotonic(), ObjectId()
                try:
                    write = lock_one(store, candidate(row), token, claim)
                    jobs = await self._or_undo(store, token, write)
                except Slow:  # As behind a caller's open transaction: go past that task.
                    if (blocked := blocked + 1) == min(len(rows), 3):
                        raise
                    continue
                if jobs:
                    return Hold(jobs[0], self._retry, store.clock, heartbeat, sent)
        return None

    async def many(self, limit: int, *, idle: bool) -> list[Hold]:
        """Up to `limit` tasks. A suspect comes alone, and only to a caller that is `idle`."""
        store, heartbeat = await self._write_store(), await self._heartbeat()
        while rows := _batch(await self._first(store, {}, limit, thorough=idle), idle):
            sent = time.monotonic()
            if jobs := await self._lock(store, rows):
                return [Hold(job, self._retry, store.clock, heartbeat, sent) for job in jobs]
        return []

    async def _lock(self, store: Store, rows: list[Document]) -> list[LockedJob]:
        token = ObjectId()
        write = lock_many(store, [candidate(row) for row in rows], token, self._claim())
        return await self._or_undo(store, token, write)

    async def _or_undo(self, store: Store, token: ObjectId, write: Coroutine[Any, Any, T]) -> T:
        try:
            return await shielded(write, blocking=self._blocking)
        except BaseException:
            # Cancelled or cut off, so the write may stand. What this misses expires.
            with suppress(SchedulerError):
                report = Report(GIVEN_BACK, None, store.clock.now())
                jobs = await confirm(store, token, self._claim())
                await release(store, [Completion(job, report, None) for job in jobs])
            raise

    async def _any(self, store: Store, data: dict[str, Any]) -> list[Document]:
        """Pending tasks from anywhere, or the first ones where they are too rare to draw."""
        if rows := await self._first(store, data, _SAMPLE):
            rows = await tasks.sample(store, self.name, data, _SAMPLE) or rows
        shuffle(rows)
        return rows

    async def _first(
        self, store: Store, data: dict[str, Any], limit: int, *, thorough: bool = True
    ) -> list[Document]:
        mark, rows = self._bookmark(data), []
        stale = (began := time.monotonic()) >= mark.good_until
        if not stale:
            rows = await tasks.first(store, self.name, data, limit, mark.start)
        if stale or (thorough and not rows):
            await tasks.rescue(store, self.name, self._runtime.settings.lock_lifetime)
            rows = await tasks.first(store, self.name, data, limit, None)
            # However slow these looks become, they take a twentieth of the time at most.
            now = time.monotonic()
            mark.good_until = now + max(1.0, 20 * (now - began))
        if rows:
            mark.start = candidate(rows[0])
        return rows

    def _bookmark(self, data: dict[str, Any]) -> Bookmark:
        marks: dict[str, Bookmark] = _bounded(self._bookmarks).setdefault(self.name, {})
        mark: Bookmark = _bounded(marks).setdefault(repr(data), Bookmark())
        return mark

    def _claim(self) -> Claim:
        return Claim(process_name(), self._runtime.settings.lock_lifetime, timeout=2.0)


def _bounded(cache: dict[str, Any]) -> dict[str, Any]:
    if len(cache) > _MAX_BOOKMARKS:
        cache.clear()
    return cache


def _batch(rows: list[Document], idle: bool) -> list[Document]:
    """The leading rows that may be held together."""
    size = 0
    for index, row in enumerate(rows):
        losses = row.get("losses")
        if isinstance(losses, int) and losses >= POISON_TASK_LOSSES:
            return rows[: index or int(idle)]
        if (size := size + row["size"]) > _MAX_BATCH_BYTES:
            return rows[: index + 1]
    return rows
