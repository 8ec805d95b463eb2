"""Imports a deployment's app, and the modules that define its jobs."""

import importlib
import importlib.util
import os
import pkgutil
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType

from scheduler.errors import InvalidSettings

_orders: dict[tuple[str, str], list[str]] = {}
"""By an app's module and name: the modules that `import_app` imported, in order."""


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
    _orders[path, name] = [path, *_import_all(module)]
    if not hasattr(module, name):
        raise InvalidSettings(f'The module "{path}" has no "{name}". Add: {name} = Scheduler()')
    return getattr(module, name)


def import_order(is_app: Callable[[object], bool]) -> list[str]:
    """The modules that `import_app` imported for an app. Empty if the app came another way."""
    for (path, name), order in _orders.items():
        if is_app(getattr(sys.modules.get(path), name, None)):
            return order
    return []


def skipped_folders(modules: Iterable[str]) -> Iterator[str]:
    """The folders in these packages that have no `__init__.py`, and a module that is not imported.

    They are not imported unasked, because such a folder often holds scripts that act on import.
    """
    for name in modules:
        for root in getattr(sys.modules.get(name), "__path__", ()):
            for folder in sorted(Path(root).glob("*/")):
                if not (folder / "__init__.py").exists() and _has_unimported(folder, name):
                    yield _relative(str(folder))


def _has_unimported(folder: Path, package: str) -> bool:
    paths = (file.relative_to(folder.parent).with_suffix("") for file in folder.rglob("*.py"))
    return any(
        ".".join([package, *path.parts]).removesuffix(".__init__") not in sys.modules
        for path in paths
        if "." not in str(path)  # Python cannot import these, such as .ipynb_checkpoints.
    )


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
    return f"{_relative(path)}, line {line}"


def _relative(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def _search_here() -> None:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def _import_all(package: ModuleType) -> Iterator[str]:
    """Import each module in a package, at any depth, and yield its name."""
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if found.name != "__main__":
            name = f"{package.__name__}.{found.name}"
            module = importlib.import_module(name)
            yield name
            yield from _import_all(module)
