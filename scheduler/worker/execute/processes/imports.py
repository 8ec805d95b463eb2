"""The worker notes where its app, lifespans and handlers live, and a child imports them."""

import importlib
import inspect
import symtable
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from scheduler.client import Client
from scheduler.client.definition import Definition
from scheduler.client.group import JobGroup
from scheduler.discovery import import_order
from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.model.bulk import Bulk
from scheduler.model.clock import Clock
from scheduler.model.hooks import Hooks
from scheduler.model.outcome import describe
from scheduler.model.registry import Registry, Spec
from scheduler.runtime import Runtime
from scheduler.settings import Settings

_SCRIPT = "__mp_main__"
"""The main script's name in a child. Libraries know it from multiprocessing."""
_GUARD = 'Put the code that starts the worker under `if __name__ == "__main__":`.'
_importing = False


@dataclass(frozen=True, slots=True)
class Address:
    """Where a value can be imported from."""

    module: str
    name: str
    file: str | None
    package: str | None


@dataclass(frozen=True, slots=True)
class AppAddress:
    app: Address | None
    lifespans: list[Address]
    wrappers: list[Address]
    order: list[str]
    """The modules that the worker imported to find the app and its jobs."""


@dataclass(frozen=True, slots=True)
class HandlerAddress:
    job: str
    address: Address
    is_function: bool
    """Whether the address holds the function itself, so that no app is needed to find it."""
    exclude_args: Collection[str] = ()
    bulk: Bulk | None = None


def locate_app(runtime: Runtime) -> AppAddress:
    holders = list(_globals(lambda value: is_app(value, runtime)))
    # A module that only imports the app may be in an import cycle with the one that makes it.
    app = next(filter(_is_assigned, holders), holders[0] if holders else None)
    lifespans = [_defined_at(one) for one in runtime.registry.lifespans]
    wrappers = [_defined_at(one) for one in runtime.registry.wrappers]
    return AppAddress(app, lifespans, wrappers, import_order(lambda value: is_app(value, runtime)))


def is_app(value: Any, runtime: Runtime) -> bool:
    # Not isinstance, which would make a lazy proxy among a module's globals load its target.
    return issubclass(type(value), Client) and value._runtime is runtime


def locate_handler(spec: Spec) -> HandlerAddress:
    address = _defined_at(spec.function)
    found = _get_dotted(sys.modules.get(address.module), address.name)
    if found is spec.function:
        return HandlerAddress(
            spec.name,
            address,
            is_function=True,
            exclude_args=spec.arguments.excluded,
            bulk=spec.bulk,
        )
    if not _is_definition_of(found, spec):
        address = next(_globals(lambda value: _is_definition_of(value, spec)), address)
    return HandlerAddress(spec.name, address, is_function=False)


def refuse_worker_on_import() -> None:
    if _importing:
        raise SchedulerError(f"A child process imported a module that starts a worker. {_GUARD}")


def _is_assigned(address: Address) -> bool:
    """Whether the module's own code gives the variable its value, other than by an import."""
    try:
        source = inspect.getsource(sys.modules[address.module])
        return symtable.symtable(source, address.module, "exec").lookup(address.name).is_assigned()
    except (OSError, TypeError, SyntaxError, KeyError):
        return False


def _is_definition_of(value: Any, spec: Spec) -> bool:
    return type(value) is Definition and value.name == spec.name


def _globals(wanted: Callable[[Any], bool]) -> Iterator[Address]:
    """The module variables with a wanted value.

    The main script comes last, so that a child runs that script only if there is no other way.
    """
    main = sys.modules["__main__"]
    others = [pair for pair in sys.modules.copy().items() if pair[1] is not main]
    for name, module in [*others, ("__main__", main)]:
        if type(module) is ModuleType:
            yield from (_address(name, k) for k, v in vars(module).copy().items() if wanted(v))


def _defined_at(function: object) -> Address:
    name = getattr(function, "__qualname__", type(function).__qualname__)
    module = getattr(function, "__module__", None) or "builtins"
    return _address("__main__" if module == _SCRIPT else module, name)


def _address(module: str, name: str) -> Address:
    found = sys.modules.get(module)
    file, package = getattr(found, "__file__", None), getattr(found, "__package__", None)
    return Address(module, name, file, package)


def _get_dotted(value: Any, name: str) -> Any:
    for part in name.split("."):
        value = getattr(value, part, None)
    return value


class Imported:
    """The worker's app, lifespans and handlers, as a child has imported them."""

    def __init__(self, where: AppAddress, settings: Settings) -> None:
        self._settings = settings
        self._specs: dict[str, Spec] = {}
        self._order = iter(where.order)
        self.runtimes: list[Runtime] = []
        app = where.app and _import(where.app, self._order)
        self._runtime = self._apply_settings(
            app._runtime if isinstance(app, Client) else Runtime(settings, Clock())
        )
        found = [(address, _import(address, self._order)) for address in where.lifespans]
        registered = list(self._runtime.registry.lifespans)
        hooks = Hooks()
        for address, value in found:
            hooks.lifespan(_hook("a lifespan", address, value, registered))
        self.lifespans = hooks.lifespans
        self._find_wrappers(where.wrappers)

    def _find_wrappers(self, addresses: list[Address]) -> None:
        """Give the app the worker's wrappers, also those that its import has not registered."""
        registry = self._runtime.registry
        found = [(address, _import(address, self._order)) for address in addresses]
        registered, registry.wrappers[:] = list(registry.wrappers), []
        for address, value in found:
            registry.wrap(_hook("a wrapper", address, value, registered))

    def knows(self, handler: HandlerAddress) -> bool:
        return handler.job in self._specs

    def spec(self, handler: HandlerAddress) -> Spec:
        if not self.knows(handler):
            self._specs[handler.job] = self._find(handler)
        return self._specs[handler.job]

    def _find(self, handler: HandlerAddress) -> Spec:
        found = _import(handler.address, self._order)
        if handler.is_function and callable(found):
            return Registry(self._settings).define(
                handler.job, found, {}, handler.exclude_args, handler.bulk
            )
        if isinstance(found, Definition) and isinstance(group := found._owner, JobGroup):
            group._include_in(self._runtime)  # The worker may have done that in a function.
        runtime = (
            self._apply_settings(found._runtime) if isinstance(found, Definition) else self._runtime
        )
        if spec := runtime.registry.specs.get(handler.job):
            return spec
        raise _cannot_import(f'the handler of "{handler.job}"', handler.address)

    def _apply_settings(self, runtime: Runtime) -> Runtime:
        """Give the runtime the worker's settings, which the import alone may not reproduce."""
        if runtime not in self.runtimes:
            self.runtimes.append(runtime)
            if runtime.settings != self._settings:
                runtime.settings = self._settings
                runtime.registry.keyring.keys = self._settings.secret_keys
                runtime.connections = runtime.connections.with_settings(self._settings)
            runtime.indexed = True
        return runtime


def _hook(what: str, address: Address, found: Any, registered: list[Any]) -> Any:
    """The hook that the import has registered from this address, or else the value there."""
    for hook in registered:
        defined_at = _defined_at(hook)
        if (defined_at.module, defined_at.name) == (address.module, address.name):
            registered.remove(hook)
            return hook
    if not callable(found) or address.module == "functools":
        raise _cannot_import(what, address)
    return found


def _cannot_import(what: str, address: Address) -> SchedulerError:
    return SchedulerError(
        f"A child process cannot import {what}, {address.module}.{address.name}. With "
        'run_in="process", define it at the top level of a .py file: not in a function, a '
        'notebook or under `if __name__ == "__main__":`.'
    )


def _import(address: Address, order: Iterator[str]) -> Any:
    """Import modules in the worker's `order` up to the address's, which may rely on the others."""
    global _importing
    _importing = True
    try:
        while address.module not in sys.modules and (name := next(order, None)):
            try:
                importlib.import_module(name)
            except Exception as error:
                if name == address.module:
                    raise
                # The handler may not need it, as when it opens a port that the worker holds.
                log.warning("A child process goes on without %s: %s", name, describe(error))
        return _get_dotted(_module(address), address.name)
    finally:
        _importing = False


def _module(address: Address) -> ModuleType | None:
    name = _SCRIPT if address.module == "__main__" else address.module
    if name != _SCRIPT:
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    elif sys.modules["__main__"].__name__ == _SCRIPT:
        return sys.modules["__main__"]
    # A script, or a module that was loaded by its path, as pytest does.
    if not address.file or not Path(address.file).is_file():
        return None
    if name == _SCRIPT and b"__main__" not in Path(address.file).read_bytes():
        raise SchedulerError(f"A child process would run all of {address.file} again. {_GUARD}")
    spec = spec_from_file_location(name, address.file, loader=SourceFileLoader(name, address.file))
    assert spec
    assert spec.loader
    replaced = {key: sys.modules[key] for key in (name, address.module) if key in sys.modules}
    # Under both names from the start, for a module that does `from __main__ import app`.
    module = sys.modules[name] = sys.modules[address.module] = module_from_spec(spec)
    module.__package__ = address.package
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        sys.modules.update(replaced)
        raise
    return module
