"""The value of the `scheduler_test` fixture, which runs a real worker on demand."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from scheduler.app import Scheduler
from scheduler.client.manage import Target
from scheduler.errors import InvalidArguments
from scheduler.model.checks import Key
from scheduler.model.job import Job, State
from scheduler.model.options import check_span
from scheduler.model.registry import Spec
from scheduler.when import Duration, parse_duration

if TYPE_CHECKING:
    from scheduler.worker.worker import Worker

MAX_STEPS = 10_000
_TIMEOUT = 60
# How long to wait for a job that a rate holds back. This is longer than the margin that a rate adds
# to its period, so advancing the clock by the period is enough.
_RATE_WAIT = 1.5
_LISTENER_WAIT = 10
"""A test may check what a listener did, so a drain gives the listeners this many seconds."""
_NOT_STARTED = (State.WAITING, State.QUEUED)

Names = Iterable[str] | None


class SchedulerTest:
    """The value of the `scheduler_test` fixture. Jobs run only inside its calls."""

    def __init__(self, app: Scheduler, mongo_url: str, database: str) -> None:
        self.app = app
        """The app under test, which points at the test's database."""
        self.mongo_url = mongo_url
        """The test server's URL, for a client of your own."""
        self.database = database
        """The name of the test's database, which is dropped afterwards."""
        self.sync = BlockingSchedulerTest(self)
        """The same calls for a plain `def` test."""

    async def drain(self, *, names: Names = None, timeout: Duration = _TIMEOUT) -> None:
        """Run the jobs that are due, and those that they add, until none is due.

        A handler's error fails its job and not the test. `app.result(job)` raises it.

        Args:
            names: Run only these job names, or patterns such as "send-*".
            timeout: The longest real time to take.

        Raises:
            TimeoutError: Jobs were still due or running after `timeout`.
        """
        await self._work([], names, timeout)

    async def advance(
        self,
        by: Duration,
        *,
        step: Duration | None = None,
        names: Names = None,
        timeout: Duration = _TIMEOUT,
    ) -> None:
        """Drain, move the app's clock forward, and drain again.

        Only `app.clock` moves. One jump is like downtime, so pass `step` to see each tick or retry.
        On the way, the clock stops wherever a workflow's wait ends, and the due jobs run. Names
        that have a schedule do not run at those stops.

        Args:
            by: How far to move the clock.
            step: Move by this much at a time, and drain after each step.
            names: Run only these job names, or patterns such as "send-*".
            timeout: The longest real time to take.

        Raises:
            InvalidArguments: It would take more than 10,000 steps.
            TimeoutError: Jobs were still due or running after `timeout`.
        """
        span = parse_duration(by)
        if step is None:
            return await self._work([span], names, timeout)
        step_length = check_span(step, "step")
        if span / step_length > MAX_STEPS:
            raise InvalidArguments(f"That is over {MAX_STEPS:,} steps. Pass a longer step.")
        whole, rest = divmod(span, step_length)
        return await self._work([step_length] * whole + ([rest] if rest else []), names, timeout)

    async def signal(
        self,
        signal: str,
        payload: object = None,
        /,
        *,
        once: Key | None = None,
        **target: Unpack[Target],
    ) -> int:
        """Send a signal as `Scheduler.signal` does, and drain. Return how many jobs got it."""
        await asyncio.to_thread(self._add_pending)
        count = await self.app.signal(signal, payload, once=once, **target)
        await self.drain()
        return count

    async def enqueued(self, name: str | None = None) -> list[Job]:
        """Return the jobs that are still to run, due or not, oldest first: all, or of one name."""
        await asyncio.to_thread(self._add_pending)
        return [job async for job in self.app.jobs(name=name, state=_NOT_STARTED)]

    def _add_pending(self) -> None:
        """Add the jobs that a framework holds back until a commit, which a test never makes."""

    async def _work(self, jumps: list[timedelta], names: Names, timeout: Duration) -> None:
        seconds = check_span(timeout, "timeout").total_seconds()
        # A deployment's `names` and `exclude` settings must not hide jobs from its tests.
        if names is None and self.app._runtime.registry.specs:
            names = ["*"]
        async with self._worker(names) as worker:
            try:
                async with asyncio.timeout(seconds):
                    await worker.drain(patience=_RATE_WAIT)
                    for jump in jumps:
                        await self._jump(worker, jump)
                        await worker.drain(patience=_RATE_WAIT)
                await worker._publisher.flush(_LISTENER_WAIT)
            except TimeoutError:
                running = ", ".join(sorted({run.job.name for run in worker.runs})) or "none"
                raise TimeoutError(
                    f"Jobs were still due or running after {seconds:g} s (running: {running}). "
                    "Pass a longer timeout=, or leave jobs out with names=."
                ) from None
            finally:
                worker.stop(now=True)

    @asynccontextmanager
    async def _worker(self, names: Names) -> AsyncIterator["Worker"]:
        specs = self.app._runtime.registry.specs
        before = specs.copy()
        specs |= {name: self._adapt(spec) for name, spec in before.items()}
        try:
            async with self.app.worker(names, exclude=[]) as worker:
                yield worker
        finally:
            specs |= before

    def _adapt(self, spec: Spec) -> Spec:
        """Workers delete an ended workflow by the app's clock. A test must still find it.

        A bulk handler does not wait for a full list, since the test adds no more jobs meanwhile.
        """
        spec = replace(spec, bulk=spec.bulk and replace(spec.bulk, wait=timedelta(0)))
        return replace(spec, keep=None) if spec.keep else spec

    async def _jump(self, worker: "Worker", left: timedelta) -> None:
        """Move the clock, and drain wherever a workflow's wait ends on the way.

        Schedules do not run at those stops, so that their ticks still see one jump.
        """
        clock, scheduled = self.app.clock, set[str]()
        while (hop := await self._until_a_wait_ends(worker, left)) < left:
            if found := {j.name for j in await self.enqueued() if j.every} & set(worker.names):
                for name in found:
                    worker.unprocess(name)
                scheduled |= found
                continue  # That wait may be a schedule's.
            clock.advance(hop)
            left -= hop
            await worker.drain(patience=_RATE_WAIT)
        clock.advance(left)
        for name in scheduled:
            worker.process(name)

    async def _until_a_wait_ends(self, worker: "Worker", default: timedelta) -> timedelta:
        jobs = [job async for job in self.app.jobs(state=State.WAITING) if job.name in worker.names]
        now = self.app.clock.now()
        ends = [max(job.wait.until, now) for job in jobs if job.wait and job.wait.until]
        return min(ends) - now if ends else default


class BlockingSchedulerTest:
    """`scheduler_test.sync`: the same calls, for a plain `def` test."""

    def __init__(self, inner: SchedulerTest) -> None:
        self._inner = inner

    def drain(self, *, names: Names = None, timeout: Duration = _TIMEOUT) -> None:
        """The blocking form of `SchedulerTest.drain`."""
        _run(self._inner.drain(names=names, timeout=timeout))

    def advance(
        self,
        by: Duration,
        *,
        step: Duration | None = None,
        names: Names = None,
        timeout: Duration = _TIMEOUT,
    ) -> None:
        """The blocking form of `SchedulerTest.advance`."""
        _run(self._inner.advance(by, step=step, names=names, timeout=timeout))

    def signal(
        self,
        signal: str,
        payload: object = None,
        /,
        *,
        once: Key | None = None,
        **target: Unpack[Target],
    ) -> int:
        """The blocking form of `SchedulerTest.signal`."""
        self._inner._add_pending()
        count = self._inner.app.sync.signal(signal, payload, once=once, **target)
        self.drain()
        return count

    def enqueued(self, name: str | None = None) -> list[Job]:
        """The blocking form of `SchedulerTest.enqueued`."""
        self._inner._add_pending()
        return list(self._inner.app.sync.jobs(name=name, state=_NOT_STARTED))


def _run(work: Coroutine[Any, Any, None]) -> None:
    """Run on a new thread: a worker needs an event loop, and this thread may already have one."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()
