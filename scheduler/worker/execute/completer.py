"""Stores outcomes in bulk: those that finish while one write is under way share the next.

On a near server, concurrent writes would only slow each other, so the next write waits until the
last has ended or is overdue. A far server's write spends most of its time on the link, so several
are under way at once. In both cases, a write that hangs delays later outcomes only briefly.

While prefetched jobs wait for a slot, more outcomes are about to come. A batch then gathers for up
to two write times, because a few full writes cost less than many small ones.
"""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.model.locked_job import LockedJob
from scheduler.store.mongo.errors import Slow
from scheduler.store.mongo.latency import Estimate
from scheduler.store.release import Completion, Released, release, release_past_held
from scheduler.store.store import Store
from scheduler.worker.loops import Loops

_MAX_BATCH = 500
_MAX_GATHER = 0.05
"""The most seconds for which a batch waits for more outcomes."""


class Completer:
    """Collects a worker's completions, and writes each until it is stored or its lock is lost."""

    def __init__(
        self, store: Store, loops: Loops, stored: Callable[[Completion, Released | None], None]
    ) -> None:
        """`stored` is called once for each completion, with None if its lock was lost."""
        self._store = store
        self._loops = loops
        self._stored = stored
        self._pending: list[Completion] = []
        self._latency = store.driver.latency
        self._writing: list[asyncio.Task[None]] = []
        """The unfinished writes that began after the last finished one."""
        self._write_time = Estimate()
        self._bytes_sent: dict[int, int] = {}
        """The size of each batch that is on its way, by the batch's `id`."""
        self._sent_at = self._gather_until = 0.0
        self._changed = asyncio.Event()

    def submit(self, completion: Completion, *, more_coming: bool = False) -> None:
        self._pending.append(completion)
        if (count := len(self._pending)) == 1:
            gather = min(2 * self._write_time.seconds, _MAX_GATHER)
            self._gather_until = time.monotonic() + gather if more_coming else 0
            self._changed.set()
        elif self._gather_until and (count >= _MAX_BATCH or not more_coming):
            self._gather_until = 0
            self._changed.set()

    async def send(self) -> None:
        """Wait until a batch is due, and begin to write it."""
        while (wait := self._due_at() - time.monotonic()) > 0:
            self._changed.clear()
            timer = asyncio.get_running_loop().call_later(min(wait, 60), self._changed.set)
            await self._changed.wait()
            timer.cancel()
        count = self._fit(_MAX_BATCH)
        batch, self._pending = self._pending[:count], self._pending[count:]
        self._bytes_sent[id(batch)] = sum(one.size for one in batch)
        self._sent_at = time.monotonic()
        self._writing.append(task := self._loops.retrying(partial(self._write, batch)))
        task.add_done_callback(self._written)

    def _due_at(self) -> float:
        if not self._fit(1):
            return math.inf
        if not self._writing:
            return self._gather_until
        round_trip, write = self._latency.round_trip.seconds, self._write_time
        far = round_trip > write.least - round_trip
        wait = round_trip / 8 if far else 8 * write.seconds
        # The more writes are under way, the longer the next one waits.
        wait *= 2 ** min(len(self._writing) - 1, 20)
        return max(self._sent_at + min(wait, self._latency.write_timeout), self._gather_until)

    def _fit(self, most: int) -> int:
        """How many pending completions the link has room for."""
        sizes = (one.size for one in self._pending[:most])
        return self._latency.upload.fit(sizes, sum(self._bytes_sent.values()))

    def _written(self, task: "asyncio.Task[None]") -> None:
        if task in self._writing:
            del self._writing[: self._writing.index(task) + 1]
        self._changed.set()

    async def _write(self, batch: list[Completion]) -> None:
        """Empty the batch. After an error it holds what is left, for the next call."""
        while batch:
            # Each round begins with the whole operation timeout, which a large write may need.
            began = time.monotonic()
            try:
                released, left = await self._release(batch), list[Completion]()
                self._write_time.add(time.monotonic() - began)
            except Slow:
                released, left = await release_past_held(self._store, batch, self._release)
            # What is left waits for a transaction, and must not keep other outcomes off the link.
            if self._bytes_sent.pop(id(batch), 0):
                self._changed.set()
            # Keys of bytes, because an ObjectId computes its hash in Python each time.
            by_lock = {_lock_of(one.job): one for one in released}
            waiting = {_lock_of(one.job) for one in left}
            completions, batch[:] = batch[:], left
            for completion in completions:
                if (lock := _lock_of(completion.job)) not in waiting:
                    self._stored(completion, by_lock.get(lock))

    async def _release(self, completions: list[Completion]) -> list[Released]:
        """Release all but a completion that cannot be encoded. Its lock is left to expire."""
        try:
            return await release(self._store, completions)
        except SchedulerError:
            raise
        except Exception:
            if not (half := len(completions) // 2):
                log.exception("The outcome cannot be written", extra=completions[0].job.log_fields)
                return []
        return await self._release(completions[:half]) + await self._release(completions[half:])


def _lock_of(job: LockedJob) -> bytes:
    return job.id.binary + job.token.binary
