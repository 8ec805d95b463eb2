"""`scheduler worker`."""

from typing import Annotated

import typer

from scheduler.cli.common import AppOption, load_app
from scheduler.logs import configure_logging
from scheduler.worker.service import Service


def worker(
    app: AppOption = None,
    names: Annotated[
        list[str] | None, typer.Option(metavar="A,B*", help="Run only the jobs with these names.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="A,B*", help="Leave out the jobs with these names.")
    ] = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Exit once nothing is due or running.")
    ] = False,
) -> None:
    """Run jobs until SIGTERM or Ctrl-C. A second signal skips the wait for running jobs."""
    scheduler = load_app(app)
    configure_logging(scheduler.settings)
    try:
        Service(scheduler.worker(_split(names), _split(exclude)), drain=drain).run()
    finally:
        scheduler.sync.close()


def _split(lists: list[str] | None) -> list[str] | None:
    if not lists:
        return None
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]
