"""`Scheduler`: the object that an application holds."""

import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from pydantic import SecretStr

from scheduler.client import Client
from scheduler.client.definition import Definition
from scheduler.client.group import Definer, JobGroup
from scheduler.client.sync import BlockingClient
from scheduler.errors import InvalidArguments, InvalidSettings
from scheduler.model.bulk import Bulk
from scheduler.model.checks import check_keywords, check_name
from scheduler.model.clock import Clock
from scheduler.model.context import JobContext
from scheduler.model.hooks import (
    EVENT_TYPES,
    Event,
    EventType,
    Lifespan,
    Listener,
    Middleware,
    Wrapper,
)
from scheduler.model.registry import DefinitionOptions
from scheduler.runtime import Runtime
from scheduler.settings import Settings, load_settings
from scheduler.store.mongo.connections import database_blocks

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from scheduler.web import Auth
    from scheduler.worker.worker import Worker

P = ParamSpec("P")
R = TypeVar("R")
AnyListener = TypeVar("AnyListener", bound=Callable[[Event], object])
AnyMiddleware = TypeVar("AnyMiddleware", bound=Middleware)
AnyWrapper = TypeVar("AnyWrapper", bound=Wrapper | Callable[[JobContext], Iterator[Any]])
AnyLifespan = TypeVar("AnyLifespan", bound=Lifespan | Callable[[], AsyncIterator[Any]])


class Scheduler(Client, Definer):
    """Defines, schedules and manages jobs. It connects to MongoDB on first use.

    Any call that reaches MongoDB raises `Unavailable` if there is no answer within
    `operation_timeout`, and `Refused` if MongoDB rejects it.

    Args:
        mongo: A URL, or a database of pymongo (sync or async) or Motor, which the scheduler never
            closes. The default is the `mongo_url` setting.
        clock: Replaces the source of time, for tests.
        **settings: Any field of `Settings`. These win over the environment and the settings file.

    Raises:
        InvalidSettings: A setting is unknown or has a wrong value.
    """

    def __init__(
        self, mongo: Any = None, /, *, clock: Clock | None = None, **settings: Any
    ) -> None:
        self._database_blocks = False
        if isinstance(mongo, str | SecretStr):
            _set_once(settings, "mongo_url", mongo)
            mongo = None
        elif mongo is not None:
            self._database_blocks = database_blocks(mongo)
            _set_once(settings, "database", mongo.name)
        super().__init__(
            Runtime(load_settings(**settings), clock or Clock(), mongo), blocking=False
        )
        self.sync = BlockingClient(Client(self._runtime, blocking=True))
        """The same calls for code that has no event loop, as in `app.sync.now(...)`."""

    @property
    def settings(self) -> Settings:
        """The settings in use."""
        return self._runtime.settings

    @property
    def clock(self) -> Clock:
        """The app's source of time, which follows the database's clock."""
        return self._runtime.clock

    def _define(
        self,
        name: str,
        function: Callable[P, R],
        options: DefinitionOptions,
        exclude_args: Collection[str],
        bulk: Bulk | None,
    ) -> Definition[P, R]:
        self._runtime.registry.define(name, function, options, exclude_args, bulk)
        return Definition(self, name, function)

    def include(self, *groups: JobGroup) -> None:
        """Add the jobs of groups to this app, also those that a group defines later.

        If several apps include a group, its definitions add their jobs through the last one.

        Raises:
            InvalidArguments: A job's name is taken, or an argument is not a `JobGroup`.
        """
        for group in groups:
            if not isinstance(group, JobGroup):
                raise InvalidArguments(f"include takes a JobGroup, not a {type(group).__name__}.")
            group._include_in(self._runtime)

    def on(
        self, type: EventType, *, name: str | None = None
    ) -> Callable[[AnyListener], AnyListener]:
        """Return a decorator that registers a listener, as in `@app.on("failed")`.

        The worker calls the listener with an `Event`, after the write that makes the event true. A
        listener may be async or plain. If it raises or hangs, no job is affected.

        Args:
            type: "started", "progress", "succeeded", "retrying", "failed", "cancelled",
                "complete", "error" or "stopped".
            name: Listen only to jobs of this name.

        Raises:
            InvalidArguments: The type is unknown.
        """
        check_keywords([str(type)], EVENT_TYPES, "event")
        name = None if name is None else check_name(name)

        def listen(function: AnyListener) -> AnyListener:
            self._runtime.registry.listeners.append(Listener(type, name, function))
            return function

        return listen

    def middleware(self, function: AnyMiddleware) -> AnyMiddleware:
        """Register a function that wraps each run. The first one registered is the outermost.

        Args:
            function: An `async def name(job, call_next)` that returns `await call_next()`.

        Raises:
            InvalidArguments: The function is not async.
        """
        if inspect.isfunction(function) and not inspect.iscoroutinefunction(function):
            raise InvalidArguments("Write middleware as: async def name(job, call_next).")
        self._runtime.registry.middlewares.append(function)
        return function

    def wrap(self, function: AnyWrapper) -> AnyWrapper:
        """Register a context manager that is entered around each handler, where the handler runs.

        That is its thread, its child process or the event loop. So unlike middleware, it can set
        up what belongs to a thread, such as a database connection. The first is the outermost.

        Args:
            function: It takes the job, and returns a plain context manager or yields once.

        Raises:
            InvalidArguments: The function is async.
        """
        self._runtime.registry.wrap(function)
        return function

    def lifespan(self, function: AnyLifespan) -> AnyLifespan:
        """Register set-up and clean-up code for each worker and child process.

        If it yields a mapping, handlers find the items in `current_job().resources`.

        Args:
            function: An `async def` with one `yield`, or a function that returns an async context
                manager. It takes no arguments.

        Raises:
            InvalidArguments: The function is a plain generator, or an `async def` with no `yield`.
        """
        self._runtime.registry.lifespan(function)
        return function

    def worker(
        self, names: Iterable[str] | None = None, exclude: Iterable[str] | None = None
    ) -> "Worker":
        """Return a worker that runs jobs on your event loop, inside an `async with` block.

        Args:
            names: The job names to run, or patterns such as "send-*". The default is the `names`
                setting, and else all names.
            exclude: Names or patterns to leave to other workers. The default is the `exclude`
                setting.

        Raises:
            InvalidArguments: One of `names` matches no definition.
        """
        from scheduler.worker.worker import Worker  # A web app that only schedules never loads it.

        return Worker(self._runtime, names, exclude)

    def dashboard(
        self, *, auth: "Auth | None" = None, read_only: bool = False, hosts: Iterable[str] = ()
    ) -> "ASGIApp":
        """Return the dashboard and the HTTP API, as an ASGI app to mount under any prefix.

        Args:
            auth: Required. "token" for the `dashboard_token` setting, a function of the request
                that returns True to admit it, or "none".
            read_only: Refuse every request that would change something.
            hosts: The host names that it is reached by, besides localhost and IP addresses.

        Raises:
            InvalidArguments: `auth` is missing or wrong.
            InvalidSettings: The `dashboard` extra is not installed, or the token is not usable.
        """
        if not all(map(find_spec, ("fastapi", "jinja2", "uvicorn"))):
            raise InvalidSettings(
                'The dashboard is an extra. In a clone, install it with: pip install ".[dashboard]"'
            )
        from scheduler.web import build

        return build(self, auth, read_only=read_only, hosts=hosts, blocking=self._database_blocks)


def _set_once(settings: dict[str, Any], name: str, value: object) -> None:
    if settings.get(name) not in (None, value):
        raise InvalidSettings(
            f"The setting {name} has two values: from the first argument of Scheduler, and from "
            "a keyword. Remove one."
        )
    settings[name] = value
