"""A definition: a function under `@app.job`, which stays callable and can add its own jobs."""

from collections.abc import (
    AsyncIterable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from functools import cached_property, update_wrapper
from typing import Any, Generic, ParamSpec, Protocol, Unpack, overload

from typing_extensions import TypeVar

from scheduler.blocking import run_blocking
from scheduler.client import Client
from scheduler.client.unawaited import must_be_awaited
from scheduler.errors import InvalidArguments, JobFailed
from scheduler.model.batches import Items
from scheduler.model.bulk import ITEM, result_hint
from scheduler.model.checks import JobId, check_keywords
from scheduler.model.job import Job
from scheduler.model.options import JobOptions
from scheduler.model.recurring import Every, EveryOptions
from scheduler.model.registry import Spec
from scheduler.model.workflow import values
from scheduler.runtime import Runtime
from scheduler.when import Duration, Moment

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")
Pushed = TypeVar("Pushed", default=Mapping[str, object])
"""What `push` takes for each job."""


class AnyOptions(JobOptions, EveryOptions, total=False):
    """The options of `.options()`. Each must suit the call that follows."""


_OPTIONS = AnyOptions.__optional_keys__


class Owner(Protocol):
    """The app or the group that a job is defined on."""

    @property
    def _runtime(self) -> Runtime: ...


class Scheduled(Generic[P, Pushed]):
    """A definition together with the options for the jobs that it adds.

    In `now`, `schedule` and `every`, all other arguments go to the handler, and are checked against
    its signature.
    """

    def __init__(self, owner: Owner, name: str, options: Any, *, blocking: bool = False) -> None:
        self._owner = owner
        self._options = options
        self._blocking = blocking
        self.name = name
        """The job's name."""

    @property
    def _runtime(self) -> Runtime:
        """Looked up at each call, because a group gets its app later."""
        return self._owner._runtime

    @property
    def _spec(self) -> Spec:
        return self._runtime.registry.specs[self.name]

    @property
    def _client(self) -> Client:
        return Client(self._runtime, blocking=self._blocking)

    def options(self, **options: Unpack[AnyOptions]) -> "Scheduled[P, Pushed]":
        """Return a copy that adds jobs with these options, as in `send.options(priority=5).now()`.

        Args:
            **options: `priority`, `retry`, `timeout`, `expires`, `timezone`, `meta`, `session`,
                `skip_days` and `key`. For one-off jobs also `unique`, `replace`, `debounce`,
                `after`, `run_if` and `on_commit`. For `every` also `run_now`, `missed`, `spread`,
                `start`, `end` and `times`. See `AnyOptions`.

        Raises:
            InvalidArguments: An option is unknown.
        """
        check_keywords(options, _OPTIONS)
        if isinstance(after := options.get("after"), Iterator):  # Several calls may read it.
            options["after"] = list(after)
        return Scheduled(self._owner, self.name, self._options | options)

    @cached_property
    def sync(self) -> "BlockingScheduled[P, Pushed]":
        """The same calls for code that has no event loop, as in `send.sync.now()`."""
        return BlockingScheduled(Scheduled(self._owner, self.name, self._options, blocking=True))

    @must_be_awaited
    async def now(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Add a job that is due at once, with these arguments for the handler.

        Returns:
            The job. If its key was in use, that is the existing job, and `created` is False.

        Raises:
            InvalidArguments: The arguments do not fit the handler, or an option is wrong.
            Unavailable: MongoDB did not answer in time. The job may or may not be stored.
        """
        data = self._data(args, kwargs)
        return await self._client.now(self.name, data, **self._options)

    @must_be_awaited
    async def schedule(self, when: Moment, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Add a job that is due at a later time. The result and other errors are as for `now`.

        Args:
            when: A datetime, a duration from now, or a phrase such as "tomorrow at 9am".
            *args: Arguments for the handler.
            **kwargs: Arguments for the handler. Options go in `.options()`.

        Raises:
            InvalidSchedule: `when` cannot be read.
        """
        data = self._data(args, kwargs)
        return await self._client.schedule(when, self.name, data, **self._options)

    @must_be_awaited
    async def every(self, when: Every, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Create or update a schedule, and return it. There is one for each name and key.

        Args:
            when: An interval ("5 minutes"), a cron line ("0 9 * * *") or a phrase ("day at 9am").
            *args: Arguments for the handler.
            **kwargs: Arguments for the handler. Options, such as `key`, go in `.options()`.

        Raises:
            InvalidSchedule: `when` cannot be read.
            InvalidArguments: The arguments do not fit the handler, or an option is wrong.
        """
        data = self._data(args, kwargs)
        return await self._client.every(when, self.name, data, **self._options)

    @must_be_awaited
    async def push(self, items: Items[Pushed], /) -> list[str]:
        """Add one job for each dict of arguments, in bulk and in order, and return their ids.

        For a bulk handler, pass the items themselves.

        Raises:
            InvalidArguments: An item or an option is wrong. This and any other error says how many
                jobs were added, and has their ids in `stored`.
        """
        data: Any = _as_data(items) if self._spec.bulk else items
        return await self._client.push(self.name, data, **self._options)

    async def _result(self, job: JobId, timeout: Duration | None) -> Any:
        stored = await self._client._result(job, timeout, self.name)
        hint = values.return_hint(self._spec.function)
        hint = result_hint(hint) if self._spec.bulk else hint
        try:
            return values.restore_as({"result": stored}, hint, self._runtime.registry.keyring, [])
        except InvalidArguments as error:
            raise JobFailed(f'The result of "{self.name}" cannot be restored. {error}') from None

    def _data(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = self._spec.arguments
        if not _OPTIONS.isdisjoint(kwargs):
            for word in filter(arguments.goes_to_kwargs, _OPTIONS.intersection(kwargs)):
                self._runtime.registry.warn_once(
                    f"{word}= is passed to the handler of {self.name!r} as an argument. "
                    f"For the option of that name, write .options({word}=...) before the call."
                )
        return arguments.by_name(args, kwargs)


def _as_data(items: Items[Any]) -> Items[Any]:
    """Each item as its job's data. A list stays one, because it is checked whole."""
    if isinstance(items, AsyncIterable):
        return ({ITEM: item} async for item in items)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        return items  # `push` refuses these.
    data = ({ITEM: item} for item in items)
    return list(data) if isinstance(items, Sequence) else data


class BlockingScheduled(Generic[P, Pushed]):
    # Each method is written out, because a type checker loses `P` through `blocking()`.

    """The calls of a definition, for code that has no event loop."""

    def __init__(self, inner: Scheduled[P, Pushed]) -> None:
        self._inner = inner

    def options(self, **options: Unpack[AnyOptions]) -> "BlockingScheduled[P, Pushed]":
        """The blocking form of `Scheduled.options`."""
        return self._inner.options(**options).sync

    def now(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """The blocking form of `Scheduled.now`."""
        return run_blocking(self._inner.now(*args, **kwargs))

    def schedule(self, when: Moment, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """The blocking form of `Scheduled.schedule`."""
        return run_blocking(self._inner.schedule(when, *args, **kwargs))

    def every(self, when: Every, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """The blocking form of `Scheduled.every`."""
        return run_blocking(self._inner.every(when, *args, **kwargs))

    def push(self, items: Items[Pushed], /) -> list[str]:
        """The blocking form of `Scheduled.push`."""
        return run_blocking(self._inner.push(items))


class BlockingDefinition(BlockingScheduled[P, Pushed], Generic[P, R, Pushed]):
    """What a definition's `sync` is."""

    @overload
    def result(
        self: "BlockingDefinition[P, Coroutine[Any, Any, T], Pushed]",
        job: JobId,
        timeout: Duration | None = None,
    ) -> T: ...
    @overload
    def result(self, job: JobId, timeout: Duration | None = None) -> R: ...
    def result(self, job: JobId, timeout: Duration | None = None) -> Any:
        """The blocking form of `Definition.result`."""
        return run_blocking(self._inner._result(job, timeout))


class Definition(Scheduled[P, Pushed], Generic[P, R, Pushed]):
    """What `@app.job` returns: the handler, with methods that add its jobs.

    Calling it runs the plain function here, and adds no job.
    """

    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    def __init__(self, owner: Owner, name: str, function: Callable[P, R]) -> None:
        super().__init__(owner, name, {})
        self._function = function
        update_wrapper(self, function, updated=())

    @cached_property
    def sync(self) -> "BlockingDefinition[P, R, Pushed]":
        """The same calls for code that has no event loop, as in `send.sync.now()`."""
        return BlockingDefinition(Scheduled(self._owner, self.name, {}, blocking=True))

    @overload
    async def result(
        self: "Definition[P, Coroutine[Any, Any, T], Pushed]",
        job: JobId,
        timeout: Duration | None = None,
    ) -> T: ...
    @overload
    async def result(self, job: JobId, timeout: Duration | None = None) -> R: ...
    async def result(self, job: JobId, timeout: Duration | None = None) -> Any:
        """Wait for a job of this name, and return its result as the handler's return type.

        The arguments and the errors are as for `Scheduler.result`. A result that does not fit the
        return annotation raises `JobFailed`, and a job of another name `InvalidArguments`.
        """
        return await self._result(job, timeout)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<job {self.name!r}>"
