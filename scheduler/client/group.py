"""`JobGroup`, and the `job` decorator that it shares with `Scheduler`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from scheduler.client.definition import BlockingDefinition, Definition
from scheduler.errors import InvalidArguments
from scheduler.model.bulk import Bulk, read_bulk
from scheduler.model.checks import check_keywords, check_name
from scheduler.model.handlers import default_name
from scheduler.model.registry import SCHEDULE_OPTIONS, DefinitionOptions, Registry
from scheduler.runtime import Runtime
from scheduler.settings import Settings
from scheduler.when import Duration

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
Result = TypeVar("Result")
_Async = Coroutine[Any, Any, R]
_Results = Sequence[R | BaseException]

if TYPE_CHECKING:
    # mypy takes the `...` in `Definition[..., R]` for `Any`, and then chooses no overload of
    # `result`. In a base class, it does not.

    class _BlockingWithAnyArguments(BlockingDefinition[..., R]): ...

    class _WithAnyArguments(Definition[..., R]):
        @cached_property
        def sync(self) -> _BlockingWithAnyArguments[R]: ...

    class BulkDefinition(Definition[[Item], Result, Item], Generic[Item, Result, R]):
        """Its jobs have one item and one result, but a direct call takes the list."""

        def __call__(self, items: list[Item], /) -> R: ...  # type: ignore[override]


class Define(Protocol):
    """The decorator that `app.job(...)` returns. It keeps the handler's signature."""

    def __call__(self, function: Callable[P, R], /) -> Definition[P, R]: ...


class DefineWithAnyArguments(Protocol):
    """The decorator with `exclude_args`. A type checker cannot express that signature."""

    def __call__(self, function: Callable[..., R], /) -> "_WithAnyArguments[R]": ...


class DefineBulk(Protocol):
    """The decorator that `app.bulk(...)` returns. It finds the types of an item and a result."""

    @overload
    def __call__(
        self, function: Callable[[list[Item]], _Async[_Results[Result]]], /
    ) -> "BulkDefinition[Item, Result, _Async[_Results[Result]]]": ...
    @overload
    def __call__(
        self, function: Callable[[list[Item]], _Results[Result]], /
    ) -> "BulkDefinition[Item, Result, _Results[Result]]": ...
    @overload
    def __call__(
        self, function: Callable[[list[Item]], R], /
    ) -> "BulkDefinition[Item, Any, R]": ...


class Definer(ABC):
    """What has the `job` and `bulk` decorators."""

    @overload
    def job(self, name: Callable[P, R], /) -> Definition[P, R]: ...
    @overload
    def job(
        self,
        name: str | None = None,
        *,
        exclude_args: Collection[str],
        **options: Unpack[DefinitionOptions],
    ) -> DefineWithAnyArguments: ...
    @overload
    def job(self, name: str | None = None, **options: Unpack[DefinitionOptions]) -> Define: ...
    def job(
        self,
        name: Any = None,
        *,
        exclude_args: Collection[str] = (),
        **options: Unpack[DefinitionOptions],
    ) -> Any:
        """Define a job. Use it as `@app.job`, or as `@app.job("name", ...)` with options.

        An `async def` runs on the worker's event loop, and a plain `def` on a thread.

        Args:
            name: The job's name. The default is the function's name.
            exclude_args: Parameters that a decorator of the handler supplies, such as
                `["session"]`. Callers do not pass them.
            **options: `concurrency`, `lock_limit`, `batch_lock`, `priority`, `retry`, `timeout`,
                `expires`, `run_in`, `keep`, `global_limit`, `rate_limit` and `fair_by`.
                For a schedule, `every` with
                `timezone`, `run_now`, `missed`, `spread`, `start`, `end`, `times` and `skip_days`.
                See `DefinitionOptions`.

        Returns:
            A `Definition`. It is still callable, and has `now`, `schedule`, `every` and `push`.

        Raises:
            InvalidArguments: The name is taken, an option is wrong, or the function cannot be a
                handler, as with a generator or `*args`.
            InvalidSchedule: A duration or the schedule cannot be read.
        """
        define = self._decorator(name, options, exclude_args, None)
        return define if name is None or isinstance(name, str) else define(name, None)

    @overload
    def bulk(
        self,
        size: int,
        wait: Duration = 0,
        *,
        name: str | None = None,
        exclude_args: Collection[str],
        **options: Unpack[DefinitionOptions],
    ) -> "Callable[[Callable[..., R]], BulkDefinition[Any, Any, R]]": ...
    @overload
    def bulk(
        self,
        size: int,
        wait: Duration = 0,
        *,
        name: str | None = None,
        **options: Unpack[DefinitionOptions],
    ) -> DefineBulk: ...
    def bulk(
        self,
        size: int,
        wait: Duration = 0,
        *,
        name: str | None = None,
        exclude_args: Collection[str] = (),
        **options: Unpack[DefinitionOptions],
    ) -> Any:
        """Define a job whose handler gets the items of many jobs in one list.

        The handler returns None, or a list with one result or exception for each item. If it
        raises, every job of the call fails, and is retried by its own count of attempts.

        Args:
            size: The most items in one call, up to 10,000.
            wait: How long a job that is due may wait for the list to fill.
            name: The job's name. The default is the function's name.
            exclude_args: As for `job`.
            **options: As for `job`, but no `every`, `batch_lock` or limit with `per`.
                `concurrency`, `lock_limit`, `global_limit` and `rate_limit` count calls.

        Returns:
            A `Definition`. Its `now` and `schedule` take one item, and its `push` takes many.

        Raises:
            InvalidArguments: As for `job`, or the handler does not take exactly one list.
            InvalidSchedule: A duration cannot be read.
        """
        return self._decorator(name, options, exclude_args, read_bulk(size, wait))

    def _decorator(
        self,
        name: Any,
        options: DefinitionOptions,
        exclude_args: Collection[str],
        bulk: Bulk | None,
    ) -> Callable[..., Any]:
        def define(function: Callable[P, R], job_name: str | None = name) -> Definition[P, R]:
            if isinstance(function, Definition):
                if cast(object, function._owner) is not self:
                    raise InvalidArguments(
                        f'The job "{function.name}" belongs to another app or group, with its own '
                        "name and options. Import that one here, or define this job on the plain "
                        f"function: app.job(...)({function.__name__}.__wrapped__)."
                    )
                function = function.__wrapped__
            job_name = default_name(function) if job_name is None else job_name
            return self._define(check_name(job_name), function, options, exclude_args, bulk)

        return define

    @abstractmethod
    def _define(
        self,
        name: str,
        function: Callable[P, R],
        options: DefinitionOptions,
        exclude_args: Collection[str],
        bulk: Bulk | None,
    ) -> Definition[P, R]: ...


class JobGroup(Definer):
    """Defines jobs with no app, for a package or a library. `app.include(group)` adds them to one.

    Args:
        prefix: Begins each job's name, with a dot after it, as in "billing.invoice".
        **defaults: Any options of `job`. They apply to each job that does not give its own.

    Raises:
        InvalidArguments: The prefix is wrong, or an option is unknown.
    """

    def __init__(self, prefix: str | None = None, **defaults: Unpack[DefinitionOptions]) -> None:
        check_keywords(defaults, DefinitionOptions.__optional_keys__)
        self.prefix = None if prefix is None else check_name(prefix).removesuffix(".")
        """What its jobs' names begin with."""
        self._defaults = defaults
        self._jobs: list[tuple[Any, ...]] = []
        """The arguments of `Registry.define`."""
        self._runtimes: list[Runtime] = []
        # So that a wrong definition is refused on its own line, and not where it is included.
        self._checked = Registry(Settings.model_construct())

    @property
    def _runtime(self) -> Runtime:
        """That of the app which has included the group last."""
        if not self._runtimes:
            which = "A JobGroup" if self.prefix is None else f'The JobGroup "{self.prefix}"'
            raise InvalidArguments(
                f"{which} is not part of any app, so its jobs have no database. "
                "Call app.include(group) first."
            )
        return self._runtimes[-1]

    def _define(
        self,
        name: str,
        function: Callable[P, R],
        options: DefinitionOptions,
        exclude_args: Collection[str],
        bulk: Bulk | None,
    ) -> Definition[P, R]:
        merged: Any = self._defaults | options
        if merged.get("every") is None:  # A default such as `timezone` is for the schedules alone.
            merged = {k: v for k, v in merged.items() if k in options or k not in SCHEDULE_OPTIONS}
        if bulk and "batch_lock" not in options:
            merged.pop("batch_lock", None)
        name = f"{self.prefix}.{name}" if self.prefix else name
        job = (name, function, merged, exclude_args, bulk)
        for registry in [self._checked, *(runtime.registry for runtime in self._runtimes)]:
            registry.define(*job)
        self._jobs.append(job)
        return Definition(self, name, function)

    def _include_in(self, runtime: Runtime) -> None:
        if runtime in self._runtimes:
            self._runtimes.remove(runtime)
        else:
            for name, function, *_ in self._jobs:  # So that a refused group adds no job.
                runtime.registry.check_free(name, function)
            for job in self._jobs:
                runtime.registry.define(*job)
        self._runtimes.append(runtime)
