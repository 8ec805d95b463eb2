"""Imports a deployment's app, and the modules that define its jobs."""

import importlib
import importlib.util
import os
import pkgutil
import sys
import sysconfig
import traceback
from types import ModuleType

from scheduler.errors import InvalidSettings


def import_app(spec: str) -> object:
    """The object at `module:name`. If the module is a package, all of it is imported."""
    path, _, name = spec.partition(":")
    name = name or "app"
    if not all(part.isidentifier() for part in path.split(".")):
        raise InvalidSettings(f'Write the app as "module:name", such as "jobs:app", not {spec!r}.')
    _search_here()
    try:
        module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):
            raise
        raise InvalidSettings(
            f'There is no module "{path}" in {os.getcwd()}. Start in the folder that holds your '
            "jobs, name the app with --app module:name, or write a starter with: scheduler init"
        ) from None
    _import_all(module)
    if not hasattr(module, name):
        raise InvalidSettings(f'The module "{path}" has no "{name}". Add: {name} = Scheduler()')
    return getattr(module, name)


def has_module(name: str) -> bool:
    """Whether a top-level module can be imported. A mere folder of that name does not count."""
    _search_here()
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


def describe_failure(error: Exception) -> str | None:
    """The line of the user's code that broke an import, and how. None if it was in none."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        return f"{_place(error.filename, error.lineno)}: {kind}: {error.msg}"
    ours = os.path.dirname(__file__) + os.sep
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", ours))
    ]
    libraries = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    # Jobs that are installed lie among the libraries.
    own = own or [frame for frame in frames if frame.name == "<module>"]
    return f"{_place(own[-1].filename, own[-1].lineno)}: {kind}: {error}" if own else None


def _place(path: str, line: int | None) -> str:
    return f"{path.removeprefix(os.getcwd() + os.sep)}, line {line}"


def _search_here() -> None:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def _import_all(package: ModuleType) -> None:
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if found.name != "__main__":
            _import_all(importlib.import_module(f"{package.__name__}.{found.name}"))
