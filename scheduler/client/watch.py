"""Calls that wait for a job."""

import math
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from scheduler.client.lookout import Lookout
from scheduler.errors import InvalidArguments, JobCancelled, JobFailed
from scheduler.model.checks import JobId, check_id
from scheduler.model.job import Job, State
from scheduler.runtime import Calls
from scheduler.when import Duration, parse_duration


class Watching(Calls):
    async def watch(self, id: JobId) -> AsyncIterator[Job]:
        """The job now, and again after each change, until it ends or is removed."""
        last = None
        async with aclosing(self._readings(id)) as readings:
            async for job in readings:
                if job is not last:
                    yield job
                last = job

    async def result(self, id: JobId, timeout: Duration | None = None) -> Any:
        """Wait for the job to end. Raises `JobFailed`, `JobCancelled` or `TimeoutError`."""
        seconds = math.inf if timeout is None else parse_duration(timeout).total_seconds()
        deadline = time.monotonic() + seconds
        async with aclosing(self._readings(id)) as readings:
            async for job in readings:
                if not job.state.ended and time.monotonic() >= deadline:
                    raise TimeoutError(f"Job {job.id} is still {job.state} after {seconds:g} s.")
        if job.state is State.SUCCEEDED:
            if job.error:
                raise JobFailed(f'The job "{job.name}" has no result. {job.error}')
            return self._core.registry.keyring.decrypt_all(job.result, [])
        if job.state is State.FAILED:
            raise JobFailed(f'The job "{job.name}" failed: {job.error}')
        fate = "cancelled" if job.state.ended else "removed"
        raise JobCancelled(f'The job "{job.name}" was {fate}.')

    async def _readings(self, id: JobId) -> AsyncGenerator[Job]:
        job_id, store = check_id(id), await self._reader()
        found = False
        async with aclosing(
            store.shared("lookout", lambda: Lookout(store)).readings(job_id)
        ) as seen:
            async for job in seen:
                if job is None:
                    break
                found = True
                yield job
                if job.state.ended:
                    break
        if not found:
            raise InvalidArguments(f"There is no job {job_id}. It may have been removed.")
