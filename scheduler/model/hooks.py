"""An app's hooks: event listeners, middleware, wrappers and lifespans."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, get_args

from scheduler.errors import InvalidArguments
from scheduler.model.context import JobContext
from scheduler.model.job import Job

DefaultEventType = Literal[
    "started", "succeeded", "failed", "retrying", "cancelled", "error", "stopped"
]
"""The events of a stream that names none."""
EventType = Literal[DefaultEventType, "complete", "progress"]
DEFAULT_EVENT_TYPES: tuple[str, ...] = get_args(DefaultEventType)
EVENT_TYPES: tuple[str, ...] = get_args(EventType)


@dataclass(frozen=True, slots=True)
class Event:
    """What a worker tells a listener of `app.on`, or a reader of `worker.events()`."""

    type: EventType
    """What happened. "retrying" is a failure with another attempt, and "failed" is the last."""
    job: Job | None = None
    """The job just after the event. None for `error` and `stopped`, which are the worker's own."""
    exception: BaseException | None = None
    """The error, if the event has one."""


class Listener(NamedTuple):
    type: str
    name: str | None
    function: Callable[[Event], object]


class Transaction(NamedTuple):
    """A framework's open transaction, for the option `on_commit`."""

    on_commit: Callable[[Callable[[], object]], object]
    """Registers a function to call after the commit."""
    session: Any = None
    """Its blocking session, if it is a transaction of MongoDB."""


CallNext = Callable[..., Awaitable[Any]]
Middleware = Callable[[JobContext, CallNext], Awaitable[Any]]
Wrapper = Callable[[JobContext], AbstractContextManager[Any]]
Lifespan = Callable[[], AbstractAsyncContextManager[Any]]


class Hooks:
    """The hooks that an app has registered."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.middlewares: list[Middleware] = []
        self.wrappers: list[Wrapper] = []
        self.lifespans: list[Lifespan] = []
        self.child_middlewares: list[Middleware] = []
        """These wrap each run inside a child process. `middlewares` run only in the worker."""
        self.ambient_meta: Callable[[], dict[str, Any]] | None = None
        """Returns what the caller's context adds to a one-off job's `meta`, such as a trace."""
        self.around_step: Callable[[JobContext, str], AbstractContextManager[object]] | None = None
        """Wraps each attempt of a step, as in a tracing span. It also gets the step's name."""
        self.around_thread: Callable[[], AbstractContextManager[object]] = nullcontext
        """Entered on the thread of a plain step or listener, which no wrapper covers."""
        self.current_transaction: Callable[[bool], Awaitable[Transaction | None]] | None = None
        """Finds the caller's transaction. It is told whether the call is a blocking one."""

    def wrap(self, function: Any) -> None:
        """Register a wrapper. A generator becomes a context manager."""
        inner = inspect.unwrap(function)
        if inspect.isasyncgenfunction(inner) or inspect.iscoroutinefunction(inner):
            raise InvalidArguments(
                "A wrapper is also entered on threads, so write it as a plain def with one yield. "
                "For async code around each run, use @app.middleware."
            )
        plain = inspect.isgeneratorfunction(function)
        self.wrappers.append(contextmanager(function) if plain else function)

    def lifespan(self, function: Any) -> None:
        """Register a lifespan. An async generator becomes a context manager."""
        if inspect.isasyncgenfunction(function):
            function = asynccontextmanager(function)
        elif inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise InvalidArguments("Write a lifespan as an async def with one yield.")
        self.lifespans.append(function)


async def enter_lifespans(
    stack: AsyncExitStack, lifespans: Iterable[Lifespan]
) -> Mapping[str, Any]:
    """Enter each, and return the resources: the mappings that they yield, merged."""
    resources: dict[str, Any] = {}
    for lifespan in lifespans:
        if isinstance(yielded := await stack.enter_async_context(lifespan()), Mapping):
            resources.update(yielded)
    return MappingProxyType(resources)
