"""The `scheduler` command: its list of subcommands, their examples, and its entry point."""

import io
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from scheduler.cli import admin, controls, enqueue, history, manage, query, show
from scheduler.cli.agenda import import_agenda
from scheduler.cli.dashboard import dashboard
from scheduler.cli.dev import dev
from scheduler.cli.init import init
from scheduler.cli.output import note, say
from scheduler.cli.purge import purge
from scheduler.cli.worker import worker
from scheduler.errors import SchedulerError

_ID = "6778f0c2a1b2c3d4e5f60718"
_WORKER = "web1-4127-9c1f3a"

# The arguments of the examples that each command's --help shows.
EXAMPLES = {
    "init": ("", "my-project"),
    "dev": ("", "--app shop.jobs:app --port 9000"),
    "now": (
        """send-welcome '{"user_id": "u1"}' --priority high""",
        "send-welcome @user.json --retry 5 --unique u1",
    ),
    "schedule": (
        """"in 20 minutes" send-welcome '{"user_id": "u1"}'""",
        '"tomorrow at 9am" backup --timezone Europe/Berlin',
    ),
    "every": (
        '"0 3 * * *" backup --timezone Europe/Berlin --skip-days sat,sun',
        """"monday at 9am" digest '{"user_id": "u1"}' --key u1""",
    ),
    "list": (
        "--state failed",
        """send-welcome --data '{"user_id": "u1"}'""",
        "--state queued --order due",
        "--recurring --all --json",
    ),
    "ids": ("send-welcome --state failed",),
    "limits": ("send-welcome",),
    "shard": ("", "--place crawl=shard2"),
    "show": (_ID, "digest --key u1"),
    "explain": (_ID, "digest --key u1"),
    "stats": ("--unfinished --json",),
    "workers": ("--json",),
    "check": ("--app jobs:app",),
    "next": ('"30 2 * * *" --timezone Europe/Berlin',),
    "cancel": (_ID, """--name send-welcome --data '{"user_id": "u1"}'"""),
    "retry": (_ID, "--name send-welcome --state failed", f"{_ID} --restart"),
    "signal": (
        f"approved {_ID}",
        """approved fulfil --key o1 --payload '{"by": "u1"}' --once w17""",
    ),
    "trigger": ("backup", "digest --key u1"),
    "disable": (_ID, "digest --key u1"),
    "enable": (_ID, "digest --key u1"),
    "remove": (_ID, "--name send-welcome --state failed,cancelled --yes"),
    "purge": ("--dry-run", '--grace "1 hour" --yes'),
    "reschedule": (f'"in 2 hours" {_ID}', "now --name send-welcome --state queued"),
    "rerun": (_ID, """export --data '{"day": "2027-01-01"}'"""),
    "update": (
        f"""{_ID} --set-data '{{"user_id": "u2"}}' --priority high""",
        """send-welcome --error-contains KeyError --set-data '{"locale": "en"}'""",
        'digest --key u1 --every "day at 7am" --timezone Europe/Berlin --clear end',
    ),
    "run-now": (_ID, "backup"),
    "running": ("", "send-welcome", _WORKER),
    "errors": ("", "send-welcome --state failed --json"),
    "runs": ("backup", 'digest --key u1 --outcome failed --since "30 days"'),
    "history": ("", 'send-welcome --span "1 day" --step "1 hour"'),
    "pause": ("send-welcome digest", f"--worker {_WORKER}"),
    "resume": ("send-welcome digest", f"--worker {_WORKER}"),
    "override": ('send-welcome --global-limit 2 --rate-limit "100/minute"',),
    "clear-override": ("send-welcome",),
}


_PANELS: dict[str, dict[str, Any]] = {
    "Set up and run": {
        "init": init,
        "dev": dev,
        "worker": worker,
        "dashboard": dashboard,
        "import-agenda": import_agenda,
        "shard": admin.shard,
    },
    "Add jobs": {"now": enqueue.now, "schedule": enqueue.schedule, "every": enqueue.every},
    "Look": {
        "list": query.list_jobs,
        "ids": query.ids,
        "show": show.show,
        "explain": show.explain,
        "running": query.running,
        "errors": history.errors,
        "runs": history.runs,
        "history": history.history,
        "stats": admin.stats,
        "workers": admin.workers,
        "check": admin.check,
        "next": query.show_next,
    },
    "Change jobs": {
        "cancel": manage.cancel,
        "retry": manage.retry,
        "rerun": manage.rerun,
        "update": manage.update,
        "run-now": manage.run_now,
        "trigger": manage.trigger,
        "reschedule": manage.reschedule,
        "disable": manage.disable,
        "enable": manage.enable,
        "remove": manage.remove,
        "purge": purge,
        "signal": manage.signal,
    },
    "Pause and limit": {
        "pause": controls.pause,
        "resume": controls.resume,
        "limits": controls.limits,
        "override": controls.override,
        "overrides": controls.overrides,
        "clear-override": controls.clear_override,
    },
}


class StrictCommand(TyperCommand):
    """A command that refuses a second value for an option that takes only one.

    The parser would silently drop the first value.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and _takes_one_value(option):
                raise typer.BadParameter(f"It is given {count} times. Give it once.", ctx, option)
        return super().parse_args(ctx, args)


def _takes_one_value(option: TyperOption) -> bool:
    """A repeated switch loses nothing, unless it has an opposite such as --no-reload."""
    return bool(option.secondary_opts) if option.is_flag else not option.multiple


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


def main(args: list[str] | None = None, program: str = "scheduler") -> None:
    # A job's text may hold characters that the locale cannot encode.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli(args, prog_name=program)
    except SchedulerError as error:
        note(f"Error: {error}")
        sys.exit(1)
