"""The `scheduler` command."""

import sys

import typer

from scheduler.cli.dev import dev
from scheduler.cli.next import show_next
from scheduler.cli.worker import worker
from scheduler.errors import SchedulerError

cli = typer.Typer(
    help="Run and manage jobs that are kept in MongoDB.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
cli.command()(worker)
cli.command()(dev)
cli.command("next")(show_next)


def main() -> None:
    try:
        cli(prog_name="scheduler")
    except SchedulerError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
