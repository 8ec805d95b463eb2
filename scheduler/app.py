"""`Scheduler`: the object that an application holds."""

from collections.abc import Callable, Collection, Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from pydantic import SecretStr

from scheduler.client import Client
from scheduler.client.definition import Definition
from scheduler.client.sync import BlockingClient
from scheduler.errors import InvalidArguments, InvalidSettings
from scheduler.model.clock import Clock
from scheduler.model.handlers import default_name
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


class Define(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Definition[P, R]: ...


class DefineWithAnyArguments(Protocol):
    """A type checker cannot take parameters out of a signature, as `exclude_args` does."""

    def __call__(self, function: Callable[..., R], /) -> Definition[..., R]: ...


class Scheduler(Client):
    """Defines, schedules and manages jobs. It connects on first use.

    `mongo` is a URL, or a database of pymongo (sync or async) or Motor, which it never closes.
    Keywords are settings, and take precedence over the environment and the settings file.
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
        self.on = self._runtime.registry.on
        self.middleware = self._runtime.registry.middleware
        self.lifespan = self._runtime.registry.lifespan

    @property
    def settings(self) -> Settings:
        return self._runtime.settings

    @property
    def clock(self) -> Clock:
        return self._runtime.clock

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
        """Define a job. Its name is the function's, unless one is given."""

        def define(function: Callable[P, R], called: str | None = name) -> Definition[P, R]:
            if isinstance(function, Definition):
                if function._runtime is not self._runtime:
                    raise InvalidArguments(
                        f'The job "{function.name}" belongs to another app, with its own name and '
                        "options. Import that app here, or define this job on the plain "
                        f"function: app.job(...)({function.__name__}.__wrapped__)."
                    )
                function = function.__wrapped__
            called = default_name(function) if called is None else called
            spec = self._runtime.registry.define(called, function, options, exclude_args)
            return Definition(self._runtime, spec)

        return define if name is None or isinstance(name, str) else define(name, None)

    def worker(
        self, names: Iterable[str] | None = None, exclude: Iterable[str] | None = None
    ) -> "Worker":
        """A worker to run with `async with`. `names` and `exclude` take patterns like "send-*"."""
        from scheduler.worker.worker import Worker  # A web app that only schedules never loads it.

        return Worker(self._runtime, names, exclude)

    def dashboard(
        self, *, auth: "Auth | None" = None, read_only: bool = False, hosts: Iterable[str] = ()
    ) -> "ASGIApp":
        """The web page and the HTTP API, as an ASGI app to mount under any prefix.

        `auth` must be given: "token" for the `dashboard_token` setting, a function of the request
        that returns True to admit it, or "none". `hosts` are the names that it is reached by,
        besides localhost and addresses.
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
