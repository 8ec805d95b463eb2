"""Warns of jobs that are in the app's code, but that the worker does not know."""

import os
import sys
from collections.abc import Iterator
from types import ModuleType

from scheduler.client import Client
from scheduler.discovery import import_order, skipped_folders
from scheduler.logs import log
from scheduler.runtime import Runtime
from scheduler.worker.execute.processes.imports import is_app


def warn_of_missed_jobs(runtime: Runtime) -> None:
    for folder in skipped_folders(import_order(lambda value: is_app(value, runtime))):
        log.warning(
            "The folder %s has no __init__.py, so its modules are not imported and any jobs in "
            "them do not run. Add an empty __init__.py to it.",
            folder,
        )
    for module, other in _second_apps(runtime):
        if names := sorted(other.registry.specs.keys() - runtime.registry.specs.keys()):
            log.warning(
                'These jobs do not run: %s. The main script was imported again as "%s", which '
                "made a second app, and they are defined on that one. Move the Scheduler into a "
                "module of its own, and import it in the script and in the jobs' modules.",
                ", ".join(names),
                module,
            )


def _second_apps(runtime: Runtime) -> Iterator[tuple[str, Runtime]]:
    """The apps that were made by importing the main script again, with their module names."""
    main = vars(sys.modules["__main__"]).copy()
    variables = [name for name, value in main.items() if is_app(value, runtime)]
    if not variables or "__file__" not in main:
        return
    script = os.path.realpath(main["__file__"])
    for name, module in sys.modules.copy().items():
        found = vars(module) if type(module) is ModuleType else {}
        for app in map(found.get, variables):
            if isinstance(app, Client) and os.path.realpath(found.get("__file__", "")) == script:
                yield name, app._runtime
