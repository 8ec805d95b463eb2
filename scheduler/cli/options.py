"""The arguments and flags that several commands share, and how their values are read."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, get_args

import typer

Command = Callable[..., None]
Flags = Mapping[str, Any]
"""A group of flags. Each parameter name maps to its Typer annotation."""

AppOption = Annotated[
    str | None,
    typer.Option("--app", metavar="MODULE:NAME", help="Where the Scheduler is. Default: jobs:app."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Timezone = Annotated[
    str | None,
    typer.Option(
        "--timezone", "--tz", metavar="ZONE", help="The IANA zone of WHEN. Default: the setting."
    ),
]
Moment = Annotated[
    str,
    typer.Argument(metavar="WHEN", help='In quotes: "in 20 minutes", "tomorrow at 9am", ISO 8601.'),
]
# A job that is added with a space around its name would never match a definition.
Name = Annotated[str, typer.Argument(metavar="NAME", help="The job's name.", parser=str.strip)]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, help="How many to show.")]


def flag(panel: str, kind: Any, metavar: str | None, help: str, *names: str) -> Any:
    """The annotation of an optional flag, which --help shows in the given panel."""
    option = typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel)
    return Annotated[bool if kind is bool else kind | None, option]


def with_flags(*groups: Flags) -> Callable[[Command], Command]:
    """Add groups of flags to a command, which receives their values in `**flags`.

    Typer reads a command's flags from its signature. Without this decorator, every command would
    have to list each shared flag as a parameter.
    """

    def add(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                annotation=annotation,
                default=False if get_args(annotation)[0] is bool else None,
            )
            for group in groups
            for name, annotation in group.items()
        ]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return command

    return add


COMMON_FLAGS = {"as_json": JsonOption, "app": AppOption}


def split_commas(values: Iterable[str] | None) -> list[str]:
    """The values of an option that may be repeated, or given as a,b."""
    return [part.strip() for value in values or () for part in value.split(",")]
