"""Takes and ends the locks on tasks, with the same cursor, claimer and heartbeat as a worker."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from random import shuffle
from typing import Any

from scheduler.blocking import shielded
from scheduler.errors import SchedulerError, Unavailable
from scheduler.heartbeat import Heartbeat, Lease
from scheduler.model.clock import Clock
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import MAX_ERROR, Failed, Interrupted, Outcome, Report, Stop, clip
from scheduler.model.retry import POISON_TASK_LOSSES, Retry, judge
from scheduler.runtime import Calls, Runtime, process_name
from scheduler.store import renew, tasks
from scheduler.store.claimer import Claimer
from scheduler.store.fetch import FIRST, Candidate, Cursor
from scheduler.store.release import Completion, Released, release, release_past_held
from scheduler.store.store import Store

GIVEN_BACK = Interrupted(Stop.SHUTDOWN)
"""The outcome of a task that goes back to its position in the list, with no attempt used."""

_CANDIDATES = 8
_SAMPLE = 100
_MAX_SKIPS = 3
_MAX_CURSORS = 1000
_RETRY_AFTER = 0.25


class LockedTask:
    """A task whose lock is renewed until it is dropped."""

    def __init__(self, job: LockedJob, retry: Retry, clock: Clock, heartbeat: Heartbeat) -> None:
        self.job = job
        self.stopped: Stop | None = None
        self.interrupt: Callable[[], object] | None = None
        """Cancels the function that works on the task."""
        self.completion: Completion | None = None
        self.dropped = False
        self.lease = Lease(job.id, job.token, job.lock_sent_at, self.stop)
        self._retry = retry
        self._clock = clock
        self._heartbeat = heartbeat
        heartbeat.hold(self.lease)

    def stop(self, reason: Stop) -> None:
        """Ask the work to stop, from any thread. Only the first reason counts."""
        if self.stopped is None:
            self.stopped = reason
            if interrupt := self.interrupt:
                interrupt()

    def may_start(self) -> bool:
        # After a freeze, the heartbeat may not have noticed yet that the lock has expired.
        if self.in_doubt:
            self.stop(Stop.LOCK_LOST)
        return self.stopped is None

    @property
    def in_doubt(self) -> bool:
        """Whether the lock could not be renewed, and is about to expire."""
        return self._heartbeat.in_doubt(self.lease)

    def failure(self, error: object) -> Outcome:
        """The outcome for an exception or an error message, with a retry if one is left."""
        if isinstance(error, BaseException):
            outcome = judge(error, self.job.attempt, self._retry)
            # Nothing reads a task's exception, which would keep the function's locals alive.
            return replace(outcome, exception=None) if isinstance(outcome, Failed) else outcome
        failed = Failed(clip(str(error), MAX_ERROR))
        again = self.job.attempt < self._retry.attempts
        return replace(failed, retry_in=timedelta(0)) if again else failed

    def decide(self, outcome: Outcome) -> None:
        """Set the outcome that is to be stored."""
        started_at = None if outcome is GIVEN_BACK else self.job.locked_at
        self.completion = Completion(
            self.job, Report(outcome, started_at, self._clock.now()), keep=None
        )

    def drop(self) -> None:
        """Stop renewing. A lock that was not released then expires."""
        if not self.dropped:
            self.dropped = True
            self._heartbeat.drop(self.lease)
            self.lease.stop = lambda _: None  # Ends a reference cycle that holds data and result.


class TaskLocks(Calls):
    """Finds, locks and releases the tasks of one list."""

    def __init__(self, runtime: Runtime, name: str, retry: Retry, *, blocking: bool) -> None:
        super().__init__(runtime, blocking=blocking)
        self.name = name
        self.latency = runtime.connections.latency
        self._retry = retry

    async def take_one(self, data: dict[str, Any], random: bool) -> LockedTask | None:
        """Lock the first task, or a random one, that has these values in its data."""
        store, skips = await self._recovered_store(), 0
        while jobs := await self._pending(store, data, _SAMPLE if random else _CANDIDATES):
            if random:  # If the tasks are too rare for a sample, choose among the first ones.
                jobs = await tasks.sample(store, self.name, data, _SAMPLE) or jobs
                shuffle(jobs)
            for job in jobs:
                if locked := await self._claim(store, [job]):
                    return locked[0]
                skips += job.id in store.skip_locked.skipped
                # Raise, because returning `None` would say that no task is pending.
                if skips >= min(len(jobs), _MAX_SKIPS):
                    raise self._timed_out()
        return None

    async def take_many(self, limit: int, *, idle: bool) -> list[LockedTask]:
        """Lock up to `limit` tasks. A possible poison task comes alone, to an `idle` caller."""
        store, skips = await self._recovered_store(), 0
        while jobs := _batch(await self._pending(store, {}, limit, look_again=idle), idle):
            if jobs[0].id in store.skip_locked.skipped:
                break
            jobs = jobs[: self.latency.download.fit(job.size for job in jobs)]
            if locked := await self._claim(store, jobs):
                return locked
            skips += jobs[0].id in store.skip_locked.skipped
            if skips == _MAX_SKIPS:
                raise self._timed_out()
        return []

    async def stop_edited(self, locked: Sequence[LockedTask]) -> None:
        """Keep the tasks that were edited after their lock from starting, so the edit wins."""
        edited = {task.job.id for task in locked}  # If the check fails, none may start.
        with suppress(SchedulerError):
            edited = await renew.edited((await self._read_store()).jobs, [t.job for t in locked])
        for task in locked:
            if task.job.id in edited:
                task.stop(Stop.UNSTARTED)

    async def release(
        self, locked: Sequence[LockedTask], *, skip_held: bool = False
    ) -> list[Released]:
        """Store the outcomes, and drop each task whose lock has ended.

        After an error, the locks are still renewed, so that the call can be repeated. With
        `skip_held`, the same is true for a task that an open transaction holds.
        """
        store = await self._write_store()
        skipped = store.skip_locked.skipped if skip_held else set()
        completions = [t.completion for t in locked if t.completion and t.job.id not in skipped]
        if skip_held:
            released, left = await release_past_held(store, completions, partial(release, store))
            skipped |= {one.job.id for one in left}
        else:
            released = await release(store, completions)
        for task in locked:
            if task.job.id not in skipped:
                task.drop()
        if any(one.report.outcome is GIVEN_BACK for one in released):
            self._reset_cursors(store)
        return released

    async def release_patiently(self, task: LockedTask) -> bool:
        """Store one outcome, and say whether it counted. It tries for as long as the lock holds."""
        # The heartbeat may go on renewing a lock whose release is refused.
        deadline = time.monotonic() + self._runtime.settings.lock_lifetime.total_seconds()
        while True:
            try:
                return bool(await self.release([task]))
            except SchedulerError:
                if task.in_doubt or time.monotonic() >= deadline:
                    raise
            await (await self._unchecked_store()).driver.sleep(_RETRY_AFTER)

    async def _pending(
        self, store: Store, data: dict[str, Any], limit: int, *, look_again: bool = True
    ) -> list[Candidate]:
        """The next tasks. Skipped tasks are among them only if there are no others.

        With `look_again`, expired locks are rescued before it says that there is no task.
        """
        cursor, skipped = self._cursor(store, data), store.skip_locked.skipped
        read = partial(tasks.pending, store, self.name, data, limit + len(skipped))
        stale = time.monotonic() >= cursor.reset_at
        found = [] if stale else await read(cursor.position)
        if stale or (look_again and not found):
            await tasks.rescue(store, self.name, self._runtime.settings.lock_lifetime)
            began, found = time.monotonic(), await read(FIRST)
            # However slow a read from the start becomes, such reads take 5% of the time at most.
            now = time.monotonic()
            cursor.reset_at = now + max(1.0, 20 * (now - began))
        found = [one for one in found if one.id not in skipped] or found
        cursor.position = found[0] if found else cursor.position
        return found[:limit]

    async def _claim(self, store: Store, jobs: list[Candidate]) -> list[LockedTask]:
        heartbeat = await self._heartbeat()
        won: list[LockedJob] = []

        async def claim() -> None:
            won.extend(await self._claimer(store).claim(jobs))

        try:
            await shielded(claim(), blocking=self._blocking)
        except SchedulerError:
            raise
        except BaseException:  # The caller was cancelled or interrupted, and may not call again.
            with suppress(SchedulerError):
                await self._give_back(store, won)
                await self._recovered_store()
            raise
        return [LockedTask(job, self._retry, store.clock, heartbeat) for job in won]

    async def _recovered_store(self) -> Store:
        """The store, after the tasks of unconfirmed locks have been given back."""
        store = await self._write_store()
        claimer = self._claimer(store)
        with suppress(IndexError):  # Another thread has recovered the last one.
            while claimer.unconfirmed:
                await self._give_back(store, await claimer.recover())
        return store

    async def _give_back(self, store: Store, jobs: list[LockedJob]) -> None:
        """If this fails, the locks expire."""
        report = Report(GIVEN_BACK, None, store.clock.now())
        await release(store, [Completion(job, report, None) for job in jobs])
        self._reset_cursors(store)

    def _claimer(self, store: Store) -> Claimer:
        lifetime = self._runtime.settings.lock_lifetime
        return store.shared("task claimer", lambda: Claimer(store, process_name(), lifetime))

    def _cursor(self, store: Store, data: dict[str, Any]) -> "_TimedCursor":
        by_name = _cursors(store)
        if len(by_name) + len(by_name.get(self.name, ())) > _MAX_CURSORS:
            by_name.clear()
        return by_name.setdefault(self.name, {}).setdefault(repr(data), _TimedCursor())

    def _reset_cursors(self, store: Store) -> None:
        _cursors(store).pop(self.name, None)

    def _timed_out(self) -> Unavailable:
        return Unavailable(
            f"The next tasks of {self.name!r} could not be locked in time. "
            "An open transaction holds them, or MongoDB is slow."
        )


class _TimedCursor(Cursor):
    """A cursor that is reset by time, because a script gets no news of tasks that came back."""

    reset_at = 0.0


def _cursors(store: Store) -> dict[str, dict[str, _TimedCursor]]:
    """By the list's name, and then by the `data` that a task must have."""
    return store.shared("task cursors", dict)


def _batch(jobs: list[Candidate], idle: bool) -> list[Candidate]:
    """The first of these tasks that may be locked together."""
    for index, job in enumerate(jobs):
        if job.losses >= POISON_TASK_LOSSES:
            if index == 0 and idle:  # It runs alone, so that its next losses are its own.
                return jobs[:1]
            return jobs[:index]
    return jobs
