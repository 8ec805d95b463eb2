"""Stores outcomes in bulk: those that finish while one write is under way share the next.

A slow write does not delay the outcomes after it, because their locks could expire meanwhile.
"""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.store.mongo.driver import Slow
from scheduler.store.release import Completion, Released, release, release_past_held
from scheduler.store.store import Store
from scheduler.worker.loops import Loops

_MAX_BATCH = 500
_SLOW = 0.15
"""Seconds after which the next write starts beside an unfinished one.

On a healthy server, concurrent writes would only slow each other.
"""
_WAIT_PER_SLOW_WRITE = 0.04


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
        self._writing: list[tuple[asyncio.Task[None], float]] = []
        """The unfinished writes that began after the last finished one, and when each began."""
        self._sent_at = 0.0
        self._changed = asyncio.Event()

    def submit(self, completion: Completion) -> None:
        self._pending.append(completion)
        if len(self._pending) == 1:
            self._changed.set()

    async def send(self) -> None:
        """Wait until a batch is due, and begin to write it."""
        while (wait := self._due_at() - time.monotonic()) > 0:
            self._changed.clear()
            timer = asyncio.get_running_loop().call_later(min(wait, 60), self._changed.set)
            await self._changed.wait()
            timer.cancel()
        batch, self._pending = self._pending[:_MAX_BATCH], self._pending[_MAX_BATCH:]
        self._sent_at = time.monotonic()
        task = self._loops.retrying(partial(self._write, batch))
        self._writing.append((task, self._sent_at))
        task.add_done_callback(self._written)

    def _due_at(self) -> float:
        if not self._pending:
            return math.inf
        if not self._writing:
            return 0
        # The more writes hang, the longer the next one waits.
        wait = _WAIT_PER_SLOW_WRITE * len(self._writing)
        return max(self._writing[0][1] + _SLOW, self._sent_at + wait)

    def _written(self, task: "asyncio.Task[None]") -> None:
        if task in (tasks := [one for one, _ in self._writing]):
            del self._writing[: tasks.index(task) + 1]
        self._changed.set()

    async def _write(self, batch: list[Completion]) -> None:
        """Empty the batch. After an error it holds what is left, for the next call."""
        while batch:
            # Each round begins with the whole operation timeout, which a large write may need.
            try:
                released, left = await self._release(batch), list[Completion]()
            except Slow:
                released, left = await release_past_held(self._store, batch, self._release)
            by_lock = {(one.job.id, one.job.token): one for one in released}
            waiting = {(one.job.id, one.job.token) for one in left}
            completions, batch[:] = batch[:], left
            for completion in completions:
                if (lock := (completion.job.id, completion.job.token)) not in waiting:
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
