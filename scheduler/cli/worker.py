"""`scheduler worker`: runs one worker, or a supervisor with several worker processes."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from scheduler.app import Scheduler
from scheduler.cli.loading import load_app
from scheduler.cli.options import AppOption, split_commas
from scheduler.logs import configure_logging
from scheduler.worker.service.service import Service
from scheduler.worker.service.supervised import OPTION, Link
from scheduler.worker.service.supervisor import Supervisor
from scheduler.worker.telemetry.server import Server, parse_address
from scheduler.worker.telemetry.status import Monitor, Status


def worker(
    app: AppOption = None,
    names: Annotated[
        list[str] | None, typer.Option(metavar="A,B*", help="Run only the jobs with these names.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="A,B*", help="Leave out the jobs with these names.")
    ] = None,
    processes: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=256, help="Run N worker processes, and replace one that dies."
        ),
    ] = None,
    http: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics here."),
    ] = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Exit once nothing is due or running.")
    ] = False,
    supervised: Annotated[str | None, typer.Option(OPTION, hidden=True)] = None,
) -> None:
    """Run jobs until SIGTERM or Ctrl-C. A second signal skips the wait for running jobs."""
    link = Link(supervised) if supervised else None
    address = None if http is None else parse_address(http)
    scheduler = load_app(app)
    configure_logging(scheduler.settings)
    try:
        # The supervisor also builds a worker, so that a wrong name is reported once and not by
        # every child.
        chosen = scheduler.worker(_split_names(names), _split_names(exclude))
        if processes:
            command = _child_command(app, names, exclude, drain)
            supervisor = Supervisor(command, processes, scheduler.settings, drain=drain)
            if address:
                _serve(address, scheduler, supervisor.status, runs_jobs=False)
            raise typer.Exit(supervisor.run())
        service = Service(chosen, drain=drain)
        if link:
            link.attach(service)
        if address:
            _serve(address, scheduler, Monitor(service).status, runs_jobs=True)
        service.run()
    finally:
        scheduler.sync.close()


def _serve(
    address: tuple[str, int], app: Scheduler, status: Callable[[], Status], *, runs_jobs: bool
) -> None:
    from scheduler.worker.telemetry.metrics import Metrics  # No other command needs Prometheus.

    metrics = Metrics(status, lambda: app.sync.stats(ended=False), with_default=runs_jobs)
    Server(address, status, metrics.render).start()


def _child_command(
    app: str | None, names: list[str] | None, exclude: list[str] | None, drain: bool
) -> list[str]:
    options = {"app": [app] if app else [], "names": names or [], "exclude": exclude or []}
    given = [f"--{option}={value}" for option, values in options.items() for value in values]
    return [sys.executable, "-m", "scheduler", "worker", *given, *(["--drain"] if drain else [])]


def _split_names(lists: list[str] | None) -> list[str] | None:
    return [name for name in split_commas(lists) if name] if lists else None
