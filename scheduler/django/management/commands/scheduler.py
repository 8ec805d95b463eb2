"""`manage.py scheduler COMMAND`: the `scheduler` command, on the project's app."""

import argparse
import os
import sys
import sysconfig
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from scheduler.cli import main
from scheduler.django import app


class Command(BaseCommand):
    help = "Run and manage jobs. `scheduler --help` lists the commands."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND")

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's parser would take options such as --help and --version for its own."""
        applied = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        applied.add_argument("--settings")
        applied.add_argument("--pythonpath")
        _run(applied.parse_known_args(argv[2:])[1], f"{Path(argv[0]).name} scheduler")

    def handle(self, *args: str, **options: Any) -> None:
        """Only `call_command` comes here. Its caller goes on, so a failure is an exception."""
        try:
            with redirect_stdout(options.get("stdout") or sys.stdout):
                _run(list(args), "scheduler")
        except SystemExit as exit:
            if exit.code:
                raise CommandError(f"The command ended with status {exit.code}.") from None


def _run(args: list[str], program: str) -> None:
    # The processes that a command starts run `python -m scheduler`, not manage.py.
    os.environ["SCHEDULER_APP"] = app.settings.app
    os.environ["PYTHONPATH"] = os.pathsep.join(_project_path())
    if args[:1] == ["next"]:  # It loads no app.
        os.environ["SCHEDULER_TIMEZONE"] = app.settings.timezone
    main(args, program)


def _project_path() -> list[str]:
    """`sys.path` without Python's own folders, which would break a job that runs another Python."""
    own = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    paths = (Path(entry).absolute() for entry in sys.path)
    return [str(path) for path in paths if path.exists() and not any(map(path.is_relative_to, own))]
