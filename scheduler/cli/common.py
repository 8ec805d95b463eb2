"""What the commands share."""

from typing import Annotated

import typer

from scheduler.app import Scheduler
from scheduler.discovery import import_app
from scheduler.errors import InvalidSettings
from scheduler.settings import load_settings

AppOption = Annotated[
    str | None,
    typer.Option("--app", metavar="MODULE:NAME", help="Where the Scheduler is. Default: jobs:app."),
]


def load_app(spec: str | None) -> Scheduler:
    spec = spec or load_settings().app
    app = import_app(spec)
    if not isinstance(app, Scheduler):
        raise InvalidSettings(f"{spec} is a {type(app).__name__}, not a Scheduler.")
    return app
