"""Stores outcomes in bulk: at once when idle, and in growing batches under load.

A slow write does not hold up the outcomes after it, whose locks could run out meanwhile.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from functools import partial

from scheduler.errors import SchedulerError
from scheduler.store.mongo.driver import Slow
from scheduler.store.mongo.skip_locked import WRITE_TIMEOUT
from scheduler.store.release import Completion, Released, release
from scheduler.store.store import Store
from scheduler.worker.loops import Loops

log = logging.getLogger("scheduler")

_MAX_BATCH = 500
_LINGER = 0.04
# Writes overlap only from here on, since on a healthy server they would just slow each other.
_SLOW = 0.15


class Completer:
    def __init__(
        self, store: Store, loops: Loops, stored: Callable[[Completion, Released | None], None]
    ) -> None:
        """`stored` hears of each ending once, with None if its lock was lost."""
        self._store = store
        self._loops = loops
        self._stored = stored
        self._pending: list[Completion] = []
        self._urgent = False
        self._writing: list[tuple[asyncio.Task[None], float]] = []
        """The writes under way that no later one has overtaken, and when each began."""
        self._sent_at = 0.0
        self._changed = asyncio.Event()

    def submit(self, ending: Completion, *, urgent: bool) -> None:
        """One that is not `urgent` may wait a moment for others, if a write has just been made."""
        self._pending.append(ending)
        urgent |= len(self._pending) >= _MAX_BATCH // 2
        if len(self._pending) == 1 or urgent > self._urgent:
            self._urgent |= urgent
            self._changed.set()

    async def send(self) -> None:
        """Wait until a batch is due, and begin to write it."""
        while (wait := self._due_at() - time.monotonic()) > 0:
            self._changed.clear()
            timer = asyncio.get_running_loop().call_later(min(wait, 60), self._changed.set)
            await self._changed.wait()
            timer.cancel()
        batch, self._pending = self._pending[:_MAX_BATCH], self._pending[_MAX_BATCH:]
        self._urgent &= bool(self._pending)
        self._sent_at = time.monotonic()
        task = self._loops.insist(partial(self._write, batch))
        self._writing.append((task, self._sent_at))
        task.add_done_callback(self._written)

    def _due_at(self) -> float:
        if not self._pending:
            return math.inf
        if self._writing:  # The more writes hang, the fewer are added.
            return max(self._writing[0][1] + _SLOW, self._sent_at + _LINGER * len(self._writing))
        return 0 if self._urgent else self._sent_at + _LINGER

    def _written(self, task: "asyncio.Task[None]") -> None:
        if task in (tasks := [one for one, _ in self._writing]):
            del self._writing[: tasks.index(task) + 1]
        self._changed.set()

    async def _write(self, batch: list[Completion]) -> None:
        """Empty the batch. After an error it holds what is left, for the next call."""
        while batch:
            try:
                self._done(batch, len(batch), await release(self._store, batch))
            except Exception as error:
                if isinstance(error, SchedulerError) and not isinstance(error, Slow):
                    raise
                # One job is at fault, as when a caller's open transaction holds it.
                for _ in range(len(batch)):
                    await self._write_first(batch)

    async def _write_first(self, batch: list[Completion]) -> None:
        try:
            with self._store.driver.within(WRITE_TIMEOUT):
                released = await release(self._store, batch[:1])
        except Slow:
            batch.append(batch.pop(0))
            return
        except SchedulerError:
            raise
        except Exception:
            log.exception("The outcome cannot be written", extra=batch[0].job.log_fields)
            released = []
        self._done(batch, 1, released)

    def _done(self, batch: list[Completion], count: int, released: list[Released]) -> None:
        done = {(one.job.id, one.job.token): one for one in released}
        completions, batch[:] = batch[:count], batch[count:]
        for ending in completions:
            self._stored(ending, done.get((ending.job.id, ending.job.token)))
