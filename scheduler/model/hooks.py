"""The code that an app wraps around its workers and their runs."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_keywords, check_name
from scheduler.model.context import JobContext
from scheduler.model.job import Job

EventType = Literal["started", "succeeded", "failed", "retrying", "cancelled", "error", "stopped"]
EVENT_TYPES: tuple[str, ...] = get_args(EventType)


@dataclass(frozen=True, slots=True)
class Event:
    type: EventType
    job: Job | None = None
    """The job just after the event. None for `error` and `stopped`, which are the worker's own."""
    exception: BaseException | None = None


class Listener(NamedTuple):
    type: str
    name: str | None
    function: Callable[[Event], object]


CallNext = Callable[..., Awaitable[Any]]
Middleware = Callable[[JobContext, CallNext], Awaitable[Any]]
Lifespan = Callable[[], AbstractAsyncContextManager[Any]]

OnEvent = TypeVar("OnEvent", bound=Callable[[Event], object])
Around = TypeVar("Around", bound=Middleware)
Span = TypeVar("Span", bound=Lifespan | Callable[[], AsyncIterator[Any]])


class Hooks:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.middlewares: list[Middleware] = []
        self.lifespans: list[Lifespan] = []
        self.child_middlewares: list[Middleware] = []
        """Around each run inside a child process, where the others do not reach."""
        self.ambient_meta: Callable[[], dict[str, Any]] | None = None
        """What the caller's context adds to the `meta` of a one-off job."""

    def on(self, type: EventType, *, name: str | None = None) -> Callable[[OnEvent], OnEvent]:
        """Call a function in the worker after each such event, for every job or for one name."""
        check_keywords([str(type)], EVENT_TYPES, "event")
        name = None if name is None else check_name(name)

        def listen(function: OnEvent) -> OnEvent:
            self.listeners.append(Listener(type, name, function))
            return function

        return listen

    def middleware(self, function: Around) -> Around:
        """Wrap each run. The first one registered is the outermost."""
        if inspect.isfunction(function) and not inspect.iscoroutinefunction(function):
            raise InvalidArguments("Write middleware as: async def name(job, call_next).")
        self.middlewares.append(function)
        return function

    def lifespan(self, function: Span) -> Span:
        """Have each worker and child process enter an async context manager, or a generator."""
        opener: Any = function
        if inspect.isasyncgenfunction(opener):
            opener = asynccontextmanager(opener)
        elif inspect.iscoroutinefunction(opener) or inspect.isgeneratorfunction(opener):
            raise InvalidArguments("Write a lifespan as an async def with one yield.")
        self.lifespans.append(opener)
        return function
