"""`scheduler worker`: runs one worker, or a supervisor with several worker processes."""

import os
from functools import partial
from typing import Annotated

import typer

from scheduler.cli.loading import load_app
from scheduler.cli.options import AppOption, split_commas
from scheduler.logs import configure_logging
from scheduler.worker.service.hard_exit import Origin
from scheduler.worker.service.service import Service
from scheduler.worker.service.succession import FirstWorker, Supervision, serve
from scheduler.worker.service.supervised import LINEAGE_OPTION, OPTION, Link
from scheduler.worker.service.supervisor import Supervisor
from scheduler.worker.telemetry.server import listen, parse_address
from scheduler.worker.telemetry.status import Monitor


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
    lineage: Annotated[str | None, typer.Option(LINEAGE_OPTION, hidden=True)] = None,
) -> None:
    """Run jobs until SIGTERM or Ctrl-C. A second signal skips the wait for running jobs."""
    link = Link(supervised) if supervised else None
    address = None if http is None else parse_address(http)
    origin = Origin(app)
    scheduler = load_app(app)
    configure_logging(scheduler.settings)
    try:
        # The supervisor also builds a worker, so that a wrong name is reported once and not by
        # every child.
        chosen = scheduler.worker(_split_names(names), _split_names(exclude))
        chosen.lineage = lineage or chosen.lineage
        listener = listen(address) if address else None
        command = _child_command(origin, names, exclude, drain)
        supervisor = partial(Supervisor, command, origin, settings=scheduler.settings, drain=drain)
        if processes:
            supervision = Supervision(
                supervisor(processes), listener.detach() if listener else None
            )
            raise typer.Exit(supervision.run(chosen.runtime))
        service = Service(chosen, origin, drain=drain)
        if link:
            link.attach(service)
        elif os.name == "posix":
            FirstWorker(service, supervisor(1), listener)
        elif listener:
            serve(listener, chosen.runtime, Monitor(service).status)
        service.run()
    finally:
        scheduler.sync.close()


def _child_command(
    origin: Origin, names: list[str] | None, exclude: list[str] | None, drain: bool
) -> list[str]:
    app = [origin.app] if origin.app else []
    options = {"app": app, "names": names or [], "exclude": exclude or []}
    given = [f"--{option}={value}" for option, values in options.items() for value in values]
    return [*origin.python, "-m", "scheduler", "worker", *given, *(["--drain"] if drain else [])]


def _split_names(lists: list[str] | None) -> list[str] | None:
    return [name for name in split_commas(lists) if name] if lists else None
