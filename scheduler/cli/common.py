"""What the commands share: above all, the app that they work on."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer

from scheduler.app import Scheduler
from scheduler.discovery import describe_failure, has_module, import_app
from scheduler.errors import InvalidSettings, SchedulerError
from scheduler.model.redact import redact
from scheduler.settings import load_settings
from scheduler.store.mongo.connections import hasten_exit

AppOption = Annotated[
    str | None,
    typer.Option("--app", metavar="MODULE:NAME", help="Where the Scheduler is. Default: jobs:app."),
]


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


def open_app(spec: str | None) -> Scheduler:
    """The user's app, or one from the settings alone where none is named and there are no jobs."""
    if not spec:
        settings = load_settings()
        spec = settings.app
        if spec == type(settings).model_fields["app"].default and not has_module("jobs"):
            return Scheduler()
    with redirect_stdout(sys.stderr):  # What the jobs print on import must not spoil --json.
        return load_app(spec)


@contextmanager
def connected(spec: str | None) -> Iterator[Scheduler]:
    """`open_app`, closed after the command."""
    hasten_exit()
    app = open_app(spec)
    yield app
    app.sync.close()  # Not after an error: it would wait once more for a MongoDB that is down.


def split_commas(values: Iterable[str] | None) -> list[str]:
    """The values of an option that may be repeated, or given as a,b."""
    return [part.strip() for value in values or () for part in value.split(",")]
