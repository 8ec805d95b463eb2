"""Loads the app that a command works on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from scheduler.app import Scheduler
from scheduler.discovery import describe_failure, has_module, import_app
from scheduler.errors import InvalidSettings, SchedulerError
from scheduler.model.redact import redact
from scheduler.settings import load_settings
from scheduler.store.mongo.connections import hasten_exit


def load_app(spec: str | None) -> Scheduler:
    """The user's app, for a command that needs its definitions."""
    spec = spec or load_settings().app
    try:
        app = import_app(spec)
    except Exception as error:
        failure = describe_failure(error)
        if failure is None and isinstance(error, SchedulerError):
            raise
        raise InvalidSettings(redact(f"Cannot import {spec}. {failure or error}")) from error
    if not isinstance(app, Scheduler):
        raise InvalidSettings(f"{spec} is a {type(app).__name__}, not a Scheduler.")
    return app


def open_app(spec: str | None, *, long_running: bool = False) -> Scheduler:
    """The user's app, for a command that can work without the definitions.

    If no app is named and there is no `jobs` module, the app is made from the settings alone.
    Unless the command is `long_running`, the driver is set up to let the process exit quickly.
    """
    if not long_running:
        hasten_exit()
    if not spec:
        settings = load_settings()
        spec = settings.app
        if spec == type(settings).model_fields["app"].default and not has_module("jobs"):
            return Scheduler()
    with redirect_stdout(sys.stderr):  # What the jobs print on import must not spoil --json.
        return load_app(spec)


@contextmanager
def connected(spec: str | None) -> Iterator[Scheduler]:
    """Like `open_app`, and closes the app's connections after the block."""
    app = open_app(spec)
    yield app
    # Not after an error, because closing would wait once more for a MongoDB that is down.
    app.sync.close()
