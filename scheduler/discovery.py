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
    _add_cwd_to_path()
    try:
        module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):
            raise
        raise InvalidSettings(
            f'There is no module "{path}" in {os.getcwd()}. Start in the folder that holds your '
            "jobs, name the app with --app module:name, or write a starter with: scheduler init"
        ) from None
    _orders[path, name] = [path, *import_all(module)]
    if not hasattr(module, name):
        raise InvalidSettings(f'The module "{path}" has no "{name}". Add: {name} = Scheduler()')
    return getattr(module, name)


def import_order(is_app: Callable[[object], bool]) -> list[str]:
    """The modules that `import_app` imported for an app. Empty if it did not load that app."""
    for (path, name), order in _orders.items():
        if is_app(getattr(sys.modules.get(path), name, None)):
            return order
    return []


def skipped_folders(modules: Iterable[str]) -> Iterator[str]:
    """The folders in these packages that lack `__init__.py` and hold an unimported module.

    Such a folder is not imported automatically, because it often holds scripts that act on import.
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
    """Whether a top-level module can be imported. A plain folder of that name does not count."""
    _add_cwd_to_path()
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


def describe_failure(error: Exception) -> str | None:
    """Say which line of the user's code broke an import, and how. None if no such line did."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        return f"{_location(error.filename, error.lineno)}: {kind}: {error.msg}"
    our_folder = os.path.dirname(__file__) + os.sep
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", our_folder))
    ]
    libraries = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    users_frames = [frame for frame in frames if not frame.filename.startswith(libraries)]
    # If the user's jobs are an installed package, their files are among the libraries.
    users_frames = users_frames or [frame for frame in frames if frame.name == "<module>"]
    return (
        f"{_location(users_frames[-1].filename, users_frames[-1].lineno)}: {kind}: {error}"
        if users_frames
        else None
    )


def _location(path: str, line: int | None) -> str:
    return f"{_relative(path)}, line {line}"


def _relative(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)


def _add_cwd_to_path() -> None:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def import_all(package: ModuleType) -> Iterator[str]:
    """Import each module in a package, at any depth, and yield its name."""
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if found.name != "__main__":
            name = f"{package.__name__}.{found.name}"
            module = importlib.import_module(name)
            yield name
            yield from import_all(module)
