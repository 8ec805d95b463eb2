"""The methods of `current_job()` for workflows. Each is written once, for `sync` too."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, overload

from scheduler.blocking import run_blocking
from scheduler.errors import InvalidArguments
from scheduler.model.checks import JobId
from scheduler.model.job import Job
from scheduler.model.options import check_ids, check_span
from scheduler.model.retry import Retry, check_retry
from scheduler.model.workflow import waits
from scheduler.model.workflow.run import WorkflowRun
from scheduler.model.workflow.steps import Rules, StepCall
from scheduler.when import Duration, parse_duration

P = ParamSpec("P")
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


def _must_be_awaited(method: Method) -> Method:
    """Refuse the async form in a plain `def` handler, where it would silently do nothing."""

    @wraps(method)
    def call(self: "Steps", /, *args: Any, **kwargs: Any) -> Any:
        if not self._blocking and asyncio._get_running_loop() is None:
            name = method.__name__
            raise InvalidArguments(
                f"{name}() must be awaited, and this thread has no event loop. "
                f"In a plain def, write current_job().sync.{name}(...)."
            )
        return method(self, *args, **kwargs)

    return cast(Method, call)


class Steps:
    """What `current_job().options(...)` gives: `step` and `transaction`, with those options."""

    _rules = Rules()
    _blocking = False

    def __init__(self, job: "Steps", rules: Rules, blocking: bool) -> None:
        self._job = job
        self._rules = rules
        self._blocking = blocking

    def _workflow_run(self) -> WorkflowRun:
        return self._job._workflow_run()

    @property
    def sync(self) -> "BlockingSteps":
        """The same calls for a plain `def` handler."""
        return BlockingSteps(self, self._rules)

    @overload
    async def step(
        self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step(
        self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @_must_be_awaited
    async def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn(*args, **kwargs)` and record its value, unless this pass has recorded it before.

        A step can repeat if its worker dies inside it. Jobs that it adds are added once.

        Args:
            name: Tells the step from the others. A name that is used again is a new step.
            fn: An async function, or a plain one, which then runs on a thread.
            *args: The arguments for `fn`. They are not stored.
            **kwargs: More arguments for `fn`.

        Returns:
            The value, restored by the return annotation of `fn`. With none, it is the stored form.

        Raises:
            InvalidArguments: It is inside another step, or a step of this name is under way.
        """
        run = self._workflow_run()
        call = StepCall(run, self._blocking, self._rules, "step", fn, (args, kwargs))
        return await run.call(self._blocking, "step", name, call.make, call.read)

    @overload
    async def transaction(
        self,
        name: str,
        fn: Callable[Concatenate[Any, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...
    @overload
    async def transaction(
        self, name: str, fn: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @_must_be_awaited
    async def transaction(
        self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """A step whose writes to MongoDB happen exactly once. It needs a replica set.

        `fn` gets a session as its first argument: async for an async `fn`, and blocking for a plain
        one. Its writes through that session commit together with the step's record. After a
        conflict, `fn` is called again. The arguments, the value and the errors are as for `step`.
        """
        run = self._workflow_run()
        call = StepCall(run, self._blocking, self._rules, "transaction", fn, (args, kwargs))
        return await run.call(self._blocking, "step", name, call.make, call.read)


class Workflow(Steps):
    """The steps and waits of a running job."""

    @property
    def sync(self) -> "BlockingWorkflow":
        """The same calls for a plain `def` handler."""
        return BlockingWorkflow(self, self._rules)

    def options(
        self, *, retry: Retry | int | None = None, timeout: Duration | None = None
    ) -> Steps:
        """Give the step or transaction that follows its own rules.

        Args:
            retry: A `Retry`, or the number of attempts. The step raises only after its last one.
                Before an attempt that is over a second away, the job waits as in `sleep`.
            timeout: An attempt that takes longer fails with `TimeoutError`.
        """
        rules = Rules(
            None if retry is None else check_retry(retry),
            None if timeout is None else check_span(timeout, "timeout"),
        )
        return Steps(self, rules, self._blocking)

    @_must_be_awaited
    async def sleep(self, duration: Duration, name: str = "sleep") -> None:
        """Wait for a time, with no slot and no lock. `reschedule` moves the end of the wait.

        Args:
            duration: It counts from when the pass first reaches this call.
            name: Tells this sleep from the others, also if the code changes.
        """
        await waits.sleep(self._workflow_run(), self._blocking, name, parse_duration(duration))

    @_must_be_awaited
    async def wait_for(self, signal: str, timeout: Duration | None = None) -> Any:
        """Wait for `app.signal`, with no slot and no lock. A signal that came earlier counts.

        Args:
            signal: The signal's name.
            timeout: It counts from when the pass first reaches this call.

        Returns:
            The signal's payload, in its stored form.

        Raises:
            TimeoutError: No such signal was stored before the deadline.
        """
        limit = None if timeout is None else parse_duration(timeout)
        return await waits.wait_for(self._workflow_run(), self._blocking, signal, limit)

    @_must_be_awaited
    async def join(self, jobs: Iterable[JobId] | JobId, name: str = "join") -> list[Job]:
        """Wait until other jobs have ended in any state, with no slot and no lock.

        Args:
            jobs: One-off jobs or their ids. Add them in a step, so that a replay has the same ones.
            name: Tells this join from the others, also if the code changes.

        Returns:
            Their snapshots in order, with the states in which they ended.

        Raises:
            InvalidArguments: One of them does not exist, or is a schedule or a task.
        """
        ids = check_ids(jobs, "join")
        return await waits.join(self._workflow_run(), self._blocking, name, ids)


class BlockingSteps:
    """What `current_job().sync.options(...)` gives."""

    def __init__(self, job: Steps, rules: Rules) -> None:
        self._inner = Workflow(job, rules, blocking=True)

    @overload
    def step(
        self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The blocking form of `JobContext.step`."""
        return run_blocking(self._inner.step(name, fn, *args, **kwargs))

    @overload
    def transaction(
        self,
        name: str,
        fn: Callable[Concatenate[Any, P], Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...
    @overload
    def transaction(
        self, name: str, fn: Callable[Concatenate[Any, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    def transaction(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The blocking form of `JobContext.transaction`."""
        return run_blocking(self._inner.transaction(name, fn, *args, **kwargs))


class BlockingWorkflow(BlockingSteps):
    """`current_job().sync`: the steps and waits, for a plain `def` handler."""

    def options(
        self, *, retry: Retry | int | None = None, timeout: Duration | None = None
    ) -> BlockingSteps:
        """The blocking form of `JobContext.options`."""
        return self._inner.options(retry=retry, timeout=timeout).sync

    def sleep(self, duration: Duration, name: str = "sleep") -> None:
        """The blocking form of `JobContext.sleep`."""
        run_blocking(self._inner.sleep(duration, name))

    def wait_for(self, signal: str, timeout: Duration | None = None) -> Any:
        """The blocking form of `JobContext.wait_for`."""
        return run_blocking(self._inner.wait_for(signal, timeout))

    def join(self, jobs: Iterable[JobId] | JobId, name: str = "join") -> list[Job]:
        """The blocking form of `JobContext.join`."""
        return run_blocking(self._inner.join(jobs, name))
