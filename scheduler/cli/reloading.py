"""Tells `scheduler dev` when the project has changed, and whether it still loads."""

import json
import os
import sys
import time
from collections.abc import Callable, Generator
from contextlib import redirect_stdout, suppress
from importlib.util import cache_from_source
from pathlib import Path
from subprocess import PIPE, TimeoutExpired
from typing import NamedTuple

from scheduler.cli import children
from scheduler.cli.common import load_app
from scheduler.errors import SchedulerError
from scheduler.settings import load_settings
from scheduler.settings.sources import FILES

_TICK = 0.1
_PROBE = f"import sys, {__name__} as reloading; reloading.report(sys.argv[1])"


class Project(NamedTuple):
    mongo_url: str
    folder: str
    """Where the jobs are."""


def probe(spec: str | None, stopping: Callable[[], bool]) -> Project:
    """Load the app in a new process, the only sure way to see the code as it is now."""
    with children.start("-c", _PROBE, spec or "", stdout=PIPE, stderr=PIPE) as child:
        try:
            while not stopping():
                with suppress(TimeoutExpired):
                    output, errors = child.communicate(timeout=_TICK)
                    break
            else:
                raise SchedulerError("Stopped while the jobs were loading.")
        finally:
            child.kill()
    if child.returncode or not output:
        raise SchedulerError(f"Loading the jobs ended Python. {errors.decode(errors='replace')}")
    answer = json.loads(output.splitlines()[-1])
    if isinstance(answer, str):
        raise SchedulerError(answer)
    return Project(*answer)


def report(spec: str) -> None:
    """The probe's other end."""
    answer: Project | str
    try:
        spec = spec or load_settings().app
        with redirect_stdout(sys.stderr):
            url = load_app(spec).settings.mongo_url.get_secret_value()
        module = sys.modules[spec.partition(":")[0]]
        answer = Project(url, os.path.dirname(module.__file__ or "") or os.getcwd())
    except SchedulerError as error:
        answer = str(error)
    print("\n" + json.dumps(answer), flush=True)
    os._exit(0)  # The jobs may have started threads.


def changes(folder: str | None) -> Generator[list[str]]:
    """Ten times a second, the code and settings that were saved. With no folder, never any."""
    while folder is None:
        time.sleep(_TICK)
        yield []
    from watchfiles import Change, PythonFilter, watch

    here, is_code = Path.cwd(), PythonFilter()
    settings = {str(here / file) for file in FILES}

    def matters(change: Change, path: str) -> bool:
        return path in settings or is_code(change, path)

    for batch in watch(
        *([here] if Path(folder).is_relative_to(here) else [here, folder]),
        watch_filter=matters,
        rust_timeout=int(_TICK * 1000),
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        paths = sorted({path for _, path in batch})
        for path in paths:
            # Python would trust it after two saves of one length within a second.
            with suppress(OSError):
                os.unlink(cache_from_source(path))
        yield [os.path.relpath(path) for path in paths]
