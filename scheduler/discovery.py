"""Imports a deployment's app, and the modules that define its jobs."""

import importlib
import os
import pkgutil
import sys
from types import ModuleType

from scheduler.errors import InvalidSettings


def import_app(spec: str) -> object:
    """The object at `module:name`. If the module is a package, all of it is imported."""
    path, _, name = spec.partition(":")
    name = name or "app"
    if not all(part.isidentifier() for part in path.split(".")):
        raise InvalidSettings(f'Write the app as "module:name", such as "jobs:app", not {spec!r}.')
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):
            raise
        raise InvalidSettings(
            f'There is no module "{path}" in {os.getcwd()}. Start in the folder that holds your '
            "jobs, or name the app with --app module:name."
        ) from None
    _import_all(module)
    if not hasattr(module, name):
        raise InvalidSettings(f'The module "{path}" has no "{name}". Add: {name} = Scheduler()')
    return getattr(module, name)


def _import_all(package: ModuleType) -> None:
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if found.name != "__main__":
            _import_all(importlib.import_module(f"{package.__name__}.{found.name}"))
