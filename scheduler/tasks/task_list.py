"""`app.tasks` and the task list that it gives."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from scheduler.blocking import Blocking, blocking, iterate, iterating, run_blocking
from scheduler.errors import InvalidArguments, LockLost, SchedulerError
from scheduler.logs import log
from scheduler.model.arguments import encode_data
from scheduler.model.batches import Items, batches
from scheduler.model.checks import Key, check_count, check_flag, check_key, check_name, is_generator
from scheduler.model.job import UNFINISHED, State
from scheduler.model.outcome import Snoozed
from scheduler.model.retry import Retry
from scheduler.model.selector import read_selector
from scheduler.runtime import Calls
from scheduler.store import tasks
from scheduler.tasks.locks import GIVEN_BACK, TaskLocks
from scheduler.tasks.pool import Function
from scheduler.tasks.run import TaskRun
from scheduler.tasks.task import BlockingTask, Task, TaskInfo, task_info

Data = Mapping[str, Any]


MAX_CONCURRENCY = 10_000
_UNSETTLED = (
    "The loop over %r ends with tasks pending: it gives back each task that is not finished "
    "before the next. To work on several at once, use run() or take()."
)


class TaskCounts(NamedTuple):
    """How many tasks of a list are in each state."""

    pending: int
    running: int
    finished: int
    failed: int
    """This includes cancelled tasks."""


class TaskList:
    """A list of tasks that scripts work through, and that needs no worker.

    Get one from `app.tasks(name)`. `app.sync.tasks(name)` has the same calls, without `await`.
    """

    def __init__(self, locks: TaskLocks) -> None:
        self._locks = locks
        self.name = locks.name

    async def add(self, id: Key, data: Data | None = None) -> bool:
        """Add a task, unless the list has a task with this id, even a finished one.

        Args:
            id: Names the task within its list. It is stored as text.
            data: The values that the task has as `task.data`.

        Returns:
            Whether the task is new. If it is not, nothing was changed.

        Raises:
            InvalidArguments: The id or the data cannot be stored.
        """
        item = _read_item((id, data))
        return await tasks.add(await self._locks._write_store(), self.name, [item]) == 1

    async def add_many(self, items: Items[tuple[Key, Data | None] | Key]) -> int:
        """Add many tasks in order, a batch at a time. Ids that the list has are left out.

        Args:
            items: An iterable or async iterable. Each item is `(id, data)` or an id alone.

        Returns:
            How many tasks were new.

        Raises:
            InvalidArguments: An item cannot be stored. Earlier batches have been added.
        """
        added = 0
        async for batch in batches(items, _read_item, lambda item: item[1]):
            added += await tasks.add(await self._locks._write_store(), self.name, batch)
        return added

    async def take(self, *, data: Data | None = None, random: bool = False) -> Task | None:
        """Lock one pending task.

        Args:
            data: Take only a task that has these values in its data. This uses no index.
            random: Take a random task instead of the first.

        Returns:
            The task, or None if no such task is pending.

        Raises:
            Unavailable: MongoDB does not answer, or open transactions hold the next tasks.
        """
        wanted = read_selector({"data": data}).data
        locked = await self._locks.take_one(wanted, check_flag(random, "random"))
        return Task(locked, self._locks) if locked else None

    async def __aiter__(self) -> AsyncIterator[Task]:
        """Take each task in turn.

        A task that the loop neither finishes nor fails goes to the end of the list, with no
        attempt used. The loop ends after two passes in which no task was finished or failed.
        """
        skipped: Counter[str] = Counter()
        while task := await self.take():
            locked = task._locked
            try:
                if skipped[task.id] == 2:  # Two passes have finished or failed no task.
                    log.warning(_UNSETTLED, self.name)
                    return
                yield task
                if locked.completion is None or locked.completion.report.outcome is GIVEN_BACK:
                    skipped[task.id] += 1
                else:
                    skipped.clear()
                with suppress(LockLost):
                    await task._settle(Snoozed(timedelta(0)))
            finally:
                with suppress(SchedulerError):  # If this fails, the lock expires.
                    await task._settle(GIVEN_BACK, once=True)
                locked.drop()

    async def run(self, function: Function, *, concurrency: int = 10) -> None:
        """Call `function(task)` on each task, until none is pending or running anywhere.

        During an outage of MongoDB, it waits. If it is cancelled, it stops the calls and gives
        their tasks back with no attempt used.

        Args:
            function: Gets a `RunningTask`. Its return value is the task's result. If it raises,
                the task uses an attempt. A plain function runs on threads.
            concurrency: How many calls run at once in this process. At most 10,000.

        Raises:
            InvalidArguments: `function` is a generator or cannot be called, or `concurrency` is
                out of range.
            Unavailable: MongoDB has never answered this app.
        """
        if not callable(function):
            raise InvalidArguments(f"Pass the function itself, as in run(fetch): {function!r:.80}")
        if is_generator(function):
            raise InvalidArguments("The function is a generator, so it would not run.")
        if check_count(concurrency, "concurrency") > MAX_CONCURRENCY:
            raise InvalidArguments(
                f"concurrency is at most {MAX_CONCURRENCY:,}. For more, start another process."
            )
        await TaskRun(self._locks, function, concurrency).until_done()

    async def counts(self) -> TaskCounts:
        """Count the tasks that are pending, running, finished and failed."""
        store = await self._locks._write_store()
        return TaskCounts(
            await tasks.count(store, self.name, State.QUEUED),
            await tasks.count(store, self.name, State.RUNNING),
            await tasks.count(store, self.name, State.SUCCEEDED),
            await tasks.count(store, self.name, State.FAILED, State.CANCELLED),
        )

    async def get(self, id: Key) -> TaskInfo | None:
        """Read one task without locking it.

        Args:
            id: The id that the task was added with.

        Returns:
            A snapshot of the task, or None if the list has no such task.
        """
        key = check_key(id, "A task's id")
        job = await tasks.get(await self._locks._read_store(), self.name, key)
        return task_info(job) if job else None

    def unfinished(self) -> AsyncIterator[TaskInfo]:
        """The pending and running tasks, in the order they were added."""
        return self._listed(*UNFINISHED)

    def failed(self) -> AsyncIterator[TaskInfo]:
        """The tasks that used up their attempts or were cancelled."""
        return self._listed(State.FAILED, State.CANCELLED)

    async def purge(self) -> int:
        """Delete every task, finished or not. Their ids can then be added again.

        Returns:
            How many tasks were deleted.
        """
        return await tasks.purge(await self._locks._write_store(), self.name)

    async def _listed(self, *states: State) -> AsyncIterator[TaskInfo]:
        async for job in tasks.listed(await self._locks._write_store(), self.name, states):
            yield task_info(job)


def _read_item(item: object) -> tuple[str, dict[str, Any]]:
    match item:
        case (key, data):
            return check_key(key, "A task's id"), encode_data(data)
        case _ if isinstance(item, Key):
            return check_key(item, "A task's id"), {}
    raise InvalidArguments(f"An item is (id, data) or an id alone, not {item!r:.80}.")


class BlockingTaskList(Blocking[TaskList]):
    """A `TaskList` from `app.sync.tasks`. It has the same calls, without `await`."""

    def __init__(self, inner: TaskList) -> None:
        super().__init__(inner)
        self.name = inner.name

    add = blocking(TaskList.add)
    add_many = blocking(TaskList.add_many)
    run = blocking(TaskList.run)
    counts = blocking(TaskList.counts)
    get = blocking(TaskList.get)
    unfinished = iterating(TaskList.unfinished)
    failed = iterating(TaskList.failed)
    purge = blocking(TaskList.purge)

    def take(self, *, data: Data | None = None, random: bool = False) -> BlockingTask | None:
        """Lock one pending task, as `TaskList.take` does. None if no such task is pending."""
        task = run_blocking(self._inner.take(data=data, random=random))
        return BlockingTask(task) if task else None

    def __iter__(self) -> Iterator[BlockingTask]:
        return map(BlockingTask, iterate(aiter(self._inner)))


class Tasks(Calls):
    """The app's call for task lists."""

    def tasks(self, name: str, *, attempts: int = 3) -> TaskList:
        """Get the task list of this name. This does no I/O.

        Args:
            name: The list's name. No job may have the same name.
            attempts: How often a task that is taken through this object may fail.

        Raises:
            InvalidArguments: A job has this name, or the name or `attempts` is not valid.
        """
        if check_name(name) in self._runtime.registry.specs:
            raise InvalidArguments(f"{name!r} is the name of a job. Give the task list its own.")
        retry = Retry(attempts, "constant", delay=0)
        return TaskList(TaskLocks(self._runtime, check_name(name), retry, blocking=self._blocking))


def blocking_tasks(self: Blocking[Any], name: str, *, attempts: int = 3) -> BlockingTaskList:
    """Get the task list of this name, as `app.tasks` does, with calls that block."""
    return BlockingTaskList(self._inner.tasks(name, attempts=attempts))
