"""Task lists: for scripts that work through a huge list, and pick up where they stopped."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import Any, NamedTuple

from scheduler.blocking import Blocking, blocking, iterate, iterating
from scheduler.errors import InvalidArguments, LockLost, SchedulerError
from scheduler.model.arguments import encode_data
from scheduler.model.batches import Items, batches
from scheduler.model.checks import Key, check_count, check_flag, check_key, check_name, is_generator
from scheduler.model.job import UNFINISHED, State
from scheduler.model.outcome import Snoozed
from scheduler.model.retry import Retry
from scheduler.model.selector import read_selector
from scheduler.runtime import Calls
from scheduler.store import tasks
from scheduler.store.mongo.driver import step
from scheduler.tasks.fetch import Bookmarks, TaskFetcher
from scheduler.tasks.hold import GIVEN_BACK
from scheduler.tasks.pool import Function
from scheduler.tasks.run import TaskRun
from scheduler.tasks.task import BlockingTask, Task, TaskInfo, read_task

Data = Mapping[str, Any]

log = logging.getLogger("scheduler")

MAX_CONCURRENCY = 10_000
_UNSETTLED = (
    "The loop over %r ends with tasks pending: it gives back each task that is not finished "
    "before the next. To work on several at once, use run() or take()."
)


class TaskCounts(NamedTuple):
    pending: int
    running: int
    finished: int
    failed: int
    """Cancelled tasks too."""


class TaskList:
    def __init__(self, fetcher: TaskFetcher) -> None:
        self._fetcher = fetcher
        self.name = fetcher.name

    async def add(self, id: Key, data: Data | None = None) -> bool:
        """Add a task. False, and no change, if that id was ever added."""
        item = _read_item((id, data))
        return await tasks.add(await self._fetcher._write_store(), self.name, [item]) == 1

    async def add_many(self, items: Items[tuple[Key, Data | None] | Key]) -> int:
        """Add each `(id, data)` or bare id, in order, and return how many were new."""
        added = 0
        async for batch in batches(items, _read_item, lambda item: item[1]):
            added += await tasks.add(await self._fetcher._write_store(), self.name, batch)
        return added

    async def take(self, *, data: Data | None = None, random: bool = False) -> Task | None:
        """Lock the first pending task, or a random one, whose data has these values."""
        wanted = read_selector({"data": data}).data
        hold = await self._fetcher.one(wanted, check_flag(random, "random"))
        return Task(hold, self._fetcher) if hold else None

    async def __aiter__(self) -> AsyncIterator[Task]:
        """Take each task in turn. One that the loop does not settle goes back, last."""
        skipped: Counter[str] = Counter()
        while task := await self.take():
            hold = task._hold
            try:
                if skipped[task.id] == 2:  # Two rounds have settled nothing.
                    log.warning(_UNSETTLED, self.name)
                    return
                yield task
                if hold.ending is None or hold.ending.report.outcome is GIVEN_BACK:
                    skipped[task.id] += 1
                else:
                    skipped.clear()
                with suppress(LockLost):
                    await task._settle(Snoozed(timedelta(0)))
            finally:
                with suppress(SchedulerError):  # Its lock expires instead.
                    await task.release()
                hold.drop()

    async def run(self, function: Function, *, concurrency: int = 10) -> None:
        """Call `function(task)` on each task, until none is pending or running anywhere.

        What it returns is the task's result. If it raises, the task uses an attempt.
        """
        if not callable(function):
            raise InvalidArguments(f"Pass the function itself, as in run(fetch): {function!r:.80}")
        if is_generator(function):
            raise InvalidArguments("The function is a generator, so it would not run.")
        if check_count(concurrency, "concurrency") > MAX_CONCURRENCY:
            raise InvalidArguments(
                f"concurrency is at most {MAX_CONCURRENCY:,}. For more, start another process."
            )
        await TaskRun(self._fetcher, function, concurrency).until_done()

    async def counts(self) -> TaskCounts:
        store = await self._fetcher._write_store()
        return TaskCounts(
            await tasks.count(store, self.name, State.QUEUED),
            await tasks.count(store, self.name, State.RUNNING),
            await tasks.count(store, self.name, State.SUCCEEDED),
            await tasks.count(store, self.name, State.FAILED, State.CANCELLED),
        )

    async def get(self, id: Key) -> TaskInfo | None:
        key = check_key(id, "A task's id")
        document = await tasks.get(await self._fetcher._read_store(), self.name, key)
        return read_task(document) if document else None

    def unfinished(self) -> AsyncIterator[TaskInfo]:
        """The pending and running tasks, in the order they were added."""
        return self._listed(*UNFINISHED)

    def failed(self) -> AsyncIterator[TaskInfo]:
        """The tasks that used up their attempts or were cancelled."""
        return self._listed(State.FAILED, State.CANCELLED)

    async def purge(self) -> int:
        """Delete every task, finished or not, and return how many there were."""
        return await tasks.purge(await self._fetcher._write_store(), self.name)

    async def _listed(self, *states: State) -> AsyncIterator[TaskInfo]:
        async for page in tasks.pages(await self._fetcher._write_store(), self.name, states):
            for document in page:
                yield read_task(document)


def _read_item(item: object) -> tuple[str, dict[str, Any]]:
    match item:
        case (key, data):
            return check_key(key, "A task's id"), encode_data(data)
        case _ if isinstance(item, Key):
            return check_key(item, "A task's id"), {}
    raise InvalidArguments(f"An item is (id, data) or an id alone, not {item!r:.80}.")


class BlockingTaskList(Blocking[TaskList]):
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
        task = step(self._inner.take(data=data, random=random))
        return BlockingTask(task) if task else None

    def __iter__(self) -> Iterator[BlockingTask]:
        return map(BlockingTask, iterate(aiter(self._inner)))


class Tasks(Calls):
    def tasks(self, name: str, *, attempts: int = 3) -> TaskList:
        """The task list of this name. A task that fails here `attempts` times is `failed`."""
        if check_name(name) in self._runtime.registry.specs:
            raise InvalidArguments(f"{name!r} is the name of a job. Give the task list its own.")
        retry = Retry(attempts, "constant", delay=0)
        marks = self._bookmarks
        return TaskList(
            TaskFetcher(self._runtime, check_name(name), retry, marks, blocking=self._blocking)
        )

    @cached_property
    def _bookmarks(self) -> Bookmarks:
        return {}


def blocking_tasks(self: Blocking[Any], name: str, *, attempts: int = 3) -> BlockingTaskList:
    """The task list of this name, with calls that block."""
    return BlockingTaskList(self._inner.tasks(name, attempts=attempts))
