"""Calls that wait for a job."""

import math
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from bson import ObjectId

from scheduler.errors import InvalidArguments, JobCancelled, JobFailed, SchedulerError, Unavailable
from scheduler.model.checks import JobId, check_id
from scheduler.model.job import EXPIRED, Job, State
from scheduler.runtime import Calls
from scheduler.store import query
from scheduler.store.mongo.driver import Document, answer_limit
from scheduler.store.parents import CheckKept, is_waiting, snapshots
from scheduler.store.store import Store
from scheduler.when import Duration, parse_duration

_INTERVAL = 0.1
# A large field changes only together with a small one, so the small ones reveal every change.
_WITHOUT_LARGE_FIELDS = dict.fromkeys(
    ("data", "shapes", "meta", "result", "checkpoint", "runs", "parents", "lockExpiresAt"), 0
) | dict.fromkeys(("after", "signals", "signalsSeen", "wait.jobs"), 0)
_COUNTING_SHARE = 0.05
"""The most of its time that a watcher spends on counting the ended parents of waiting jobs."""


class WatchCalls(Calls):
    async def watch(self, id: JobId) -> AsyncIterator[Job]:
        """Yield the job now and after each change, until it ends or is removed.

        It looks ten times a second, and more often at first. So it may skip a state that passes
        quickly, but never the last state.

        Raises:
            InvalidArguments: The job does not exist, or its definition has `keep=0`.
        """
        last = None
        async with aclosing(self._readings(id)) as readings:
            async for job in readings:
                if job is not last:
                    yield job
                last = job

    async def result(self, id: JobId, timeout: Duration | None = None) -> Any:
        """Wait for a job to end, and return what its handler returned.

        Args:
            id: The job's id, or the job.
            timeout: The longest time to wait. The default is no limit, and 0 looks once.
                MongoDB gets at least a second to answer.

        Raises:
            JobFailed: The job failed, or its result could not be stored.
            JobCancelled: The job was cancelled or removed, or has expired.
            TimeoutError: The job has not ended after `timeout`. The job itself is not affected.
            Unavailable: MongoDB has not answered within `timeout`, or the operation timeout.
            InvalidArguments: The job does not exist, or its definition has `keep=0`.
        """
        return await self._result(id, timeout)

    async def _result(self, id: JobId, timeout: Duration | None, name: str | None = None) -> Any:
        seconds = math.inf if timeout is None else parse_duration(timeout).total_seconds()
        job = await self._last_reading(id, seconds, name)
        if job.state is State.SUCCEEDED:
            if job.error:
                raise JobFailed(f'The job "{job.name}" has no result. {job.error}')
            return self._runtime.registry.keyring.decrypt_all(job.result, [])
        if job.state is State.FAILED:
            raise JobFailed(f'The job "{job.name}" failed: {job.error}')
        how = "cancelled" if job.state.ended else "removed"
        why = f" {job.error}" if job.error == EXPIRED else ""
        raise JobCancelled(f'The job "{job.name}" was {how}.{why}')

    async def _last_reading(self, id: JobId, seconds: float, name: str | None) -> Job:
        """The job when it has ended, or just before it was removed."""
        driver, began = (await self._unchecked_store()).driver, time.monotonic()
        limit, job = answer_limit(seconds), None
        try:
            with driver.within(limit):
                async with aclosing(self._readings(id, began + (limit or math.inf))) as readings:
                    async for job in readings:
                        if name not in (None, job.name):
                            raise InvalidArguments(
                                f'Job {job.id} is a "{job.name}", not a "{name}".'
                            )
                        if not job.state.ended and time.monotonic() >= began + seconds:
                            break
                    else:
                        assert job
                        return job
        except Unavailable:
            # The driver does not send a read whose reply would come too late.
            left = began + seconds - time.monotonic()
            if job is None or left > _INTERVAL + driver.latency.round_trip.seconds:
                raise
            await driver.sleep(max(left, 0))
        raise TimeoutError(f"Job {job.id} is still {job.state} after {seconds:g} s.")

    async def _readings(self, id: JobId, deadline: float = math.inf) -> AsyncGenerator[Job]:
        job_id, store = check_id(id), await self._read_store()
        found = False
        watcher = store.shared("job watcher", lambda: JobWatcher(store, self._runtime.check_kept))
        async with aclosing(watcher.readings(job_id, deadline)) as seen:
            async for job in seen:
                if job is None:
                    break
                found = True
                yield job
                if job.state.ended:
                    break
        if not found:
            raise InvalidArguments(f"There is no job {job_id}. {query.WHY_MISSING}")


@dataclass(slots=True)
class _Watched:
    """The latest reading of one job, shared by everyone who watches that job."""

    watchers: int = 0
    read_at: float = 0.0
    """When the latest reading began, on the monotonic clock."""
    summary: Document | None = None
    job: Job | None = None
    error: SchedulerError | None = None
    refusal: InvalidArguments | None = None
    """Why the job cannot be watched."""

    @property
    def counts_progress(self) -> bool:
        """Whether it waits for other jobs, if it waits."""
        return bool(self.job and (self.job.wait.jobs if self.job.wait else self.job.parents))


class JobWatcher:
    """Reads all watched jobs together, once for all watchers of a connection.

    There is no background task: a watcher that finds the latest reading too old makes the next one.
    So it works the same on threads and on an event loop, and on a standalone server.
    """

    def __init__(self, store: Store, check_kept: CheckKept) -> None:
        self._store = store
        self._check_kept = check_kept
        self._watched: dict[ObjectId, _Watched] = {}
        self._changing = threading.Lock()
        self._reading = threading.Lock()
        self._read_at = self._count_at = 0.0

    async def readings(self, job_id: ObjectId, deadline: float) -> AsyncGenerator[Job | None]:
        """Yield the job after each reading from now on, or None if it does not exist.

        `deadline` is the end of the caller's own time limit for calls to MongoDB.
        """
        with self._changing:
            watched = self._watched.setdefault(job_id, _Watched())
            watched.watchers += 1
        try:
            began = seen = time.monotonic()
            interval = 0.0
            while True:
                while watched.read_at <= seen:
                    if time.monotonic() >= deadline:  # Another watcher's reading hangs.
                        raise Unavailable("MongoDB did not answer in time.")
                    await self._read_or_wait(interval, deadline)
                # More often at first, because many jobs end within a few milliseconds.
                seen, interval = watched.read_at, min(time.monotonic() - began, _INTERVAL)
                if error := watched.error or watched.refusal:
                    raise type(error)(*error.args)
                yield watched.job
        finally:
            with self._changing:
                watched.watchers -= 1
                if not watched.watchers:
                    del self._watched[job_id]

    async def _read_or_wait(self, interval: float, deadline: float) -> None:
        shortest = min(_INTERVAL, 0.002 + len(self._watched) / 20_000)
        wait = self._read_at + max(interval, shortest) - time.monotonic()
        if wait > 0 or not self._reading.acquire(blocking=False):
            await self._store.driver.sleep(max(wait, shortest))
            return
        try:
            await self._read(deadline)
        finally:
            self._reading.release()

    async def _read(self, deadline: float) -> None:
        self._read_at = began = time.monotonic()
        watched, error = self._watched.copy(), None
        try:
            summaries = await query.by_ids(self._store, list(watched), _WITHOUT_LARGE_FIELDS)
            changed = [key for key, one in watched.items() if summaries.get(key) != one.summary]
            await self._read_whole({key: watched[key] for key in changed}, summaries)
            # A waiting job's progress changes with no write to it.
            waiting = [key for key, job in summaries.items() if is_waiting(job)]
            counted = {key: watched[key] for key in waiting if watched[key].counts_progress}
            if counted and (counting := time.monotonic()) >= self._count_at:
                await self._read_whole(counted, summaries)
                self._count_at = counting + (time.monotonic() - counting) / _COUNTING_SHARE
        except SchedulerError as raised:
            if deadline - began < self._store.driver.timeout:
                raise  # This caller's time limit may be the cause, so the others read again.
            error = raised
        for one in watched.values():
            one.error, one.read_at = error, began

    async def _read_whole(
        self, watched: dict[ObjectId, _Watched], summaries: dict[ObjectId, Document]
    ) -> None:
        documents = await query.by_ids(self._store, list(watched)) if watched else {}
        read = await snapshots(self._store, list(documents.values()))
        jobs = dict(zip(documents, read, strict=True))
        new = {key: job for key, job in jobs.items() if not (watched[key].job or job.every)}
        for name in {job.name for job in new.values()}:
            try:
                await self._check_kept(self._store, name, "result or watch")
            except InvalidArguments as refusal:
                for key in (key for key, job in new.items() if job.name == name):
                    watched[key].refusal = refusal
        for key, one in watched.items():
            if one.summary != summaries.get(key) or one.job != jobs.get(key):
                one.summary, one.job = summaries.get(key), jobs.get(key)
