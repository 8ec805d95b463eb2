"""What `@app.job` makes of a function: still callable, and able to schedule itself."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from scheduler.client import Client
from scheduler.model.batches import Items
from scheduler.model.checks import check_keywords
from scheduler.model.job import Job
from scheduler.model.options import JobOptions
from scheduler.model.recurring import Every, EveryOptions
from scheduler.model.registry import Spec
from scheduler.runtime import Runtime
from scheduler.store.mongo.driver import step
from scheduler.when import Moment

P = ParamSpec("P")
R = TypeVar("R")


class AnyOptions(JobOptions, EveryOptions, total=False):
    """What `.options()` takes."""


_OPTIONS = AnyOptions.__optional_keys__


class Scheduled(Generic[P]):
    """A definition with options for the jobs that it adds. Keywords are the handler's arguments."""

    def __init__(
        self, runtime: Runtime, spec: Spec, options: Any, *, blocking: bool = False
    ) -> None:
        self._runtime = runtime
        self._spec = spec
        self._options = options
        self._client = Client(runtime, blocking=blocking)
        self.name = spec.name

    def options(self, **options: Unpack[AnyOptions]) -> "Scheduled[P]":
        check_keywords(options, _OPTIONS)
        if isinstance(after := options.get("after"), Iterator):  # It may serve several calls.
            options["after"] = list(after)
        return Scheduled(self._runtime, self._spec, self._options | options)

    @cached_property
    def sync(self) -> "BlockingScheduled[P]":
        return BlockingScheduled(Scheduled(self._runtime, self._spec, self._options, blocking=True))

    async def now(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        data = self._data(args, kwargs)
        return await self._client.now(self.name, data, **self._options)

    async def schedule(self, when: Moment, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        data = self._data(args, kwargs)
        return await self._client.schedule(when, self.name, data, **self._options)

    async def every(self, when: Every, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        data = self._data(args, kwargs)
        return await self._client.every(when, self.name, data, **self._options)

    async def push(self, items: Items[Mapping[str, Any]], /) -> list[str]:
        return await self._client.push(self.name, items, **self._options)

    def _data(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments = self._spec.arguments
        if not _OPTIONS.isdisjoint(kwargs):
            for word in filter(arguments.goes_to_kwargs, _OPTIONS.intersection(kwargs)):
                self._runtime.registry.warn_once(
                    f"{word}= is passed to the handler of {self.name!r} as an argument. "
                    f"For the option of that name, write .options({word}=...) before the call."
                )
        return arguments.by_name(args, kwargs)


class BlockingScheduled(Generic[P]):
    # Spelt out, because a type checker loses `P` through `stepping.blocking`.

    def __init__(self, inner: Scheduled[P]) -> None:
        self._inner = inner

    def options(self, **options: Unpack[AnyOptions]) -> "BlockingScheduled[P]":
        return self._inner.options(**options).sync

    def now(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return step(self._inner.now(*args, **kwargs))

    def schedule(self, when: Moment, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return step(self._inner.schedule(when, *args, **kwargs))

    def every(self, when: Every, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        return step(self._inner.every(when, *args, **kwargs))

    def push(self, items: Items[Mapping[str, Any]], /) -> list[str]:
        return step(self._inner.push(items))


class Definition(Scheduled[P], Generic[P, R]):
    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    def __init__(self, runtime: Runtime, spec: Spec) -> None:
        super().__init__(runtime, spec, {})
        self._function: Callable[P, R] = spec.function
        update_wrapper(self, spec.function, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<job {self.name!r}>"
