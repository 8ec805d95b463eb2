"""The `scheduler` command."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from scheduler.cli import adding, managing, status
from scheduler.cli.agenda import import_agenda
from scheduler.cli.command import StrictCommand
from scheduler.cli.dashboard import dashboard
from scheduler.cli.dev import dev
from scheduler.cli.examples import EXAMPLES
from scheduler.cli.init import init
from scheduler.cli.listing import list_jobs
from scheduler.cli.next import show_next
from scheduler.cli.output import note, say
from scheduler.cli.shard import shard
from scheduler.cli.show import show
from scheduler.cli.worker import worker
from scheduler.errors import SchedulerError

_PANELS: dict[str, dict[str, Callable[..., None]]] = {
    "Set up and run": {
        "init": init,
        "dev": dev,
        "worker": worker,
        "dashboard": dashboard,
        "import-agenda": import_agenda,
        "shard": shard,
    },
    "Add jobs": {"now": adding.now, "schedule": adding.schedule, "every": adding.every},
    "Look": {
        "list": list_jobs,
        "show": show,
        "stats": status.stats,
        "workers": status.workers,
        "check": status.check,
        "next": show_next,
    },
    "Change jobs": {
        **{action.call: managing.command_for(action) for action in managing.ACTIONS},
        "reschedule": managing.reschedule,
        "pause": managing.pause,
        "resume": managing.resume,
    },
}

cli = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for panel, commands in _PANELS.items():
    for name, command in commands.items():
        examples = "\n".join(f"$ scheduler {name} {line}" for line in EXAMPLES.get(name, ()))
        cli.command(name, cls=StrictCommand, rich_help_panel=panel, epilog=examples or None)(
            command
        )


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"mongo-scheduler {version('mongo-scheduler')}")
        raise typer.Exit


@cli.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Run and manage jobs that are kept in MongoDB."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A job's text may not fit the locale.
    try:
        cli(prog_name="scheduler")
    except SchedulerError as error:
        note(f"Error: {error}")
        sys.exit(1)
