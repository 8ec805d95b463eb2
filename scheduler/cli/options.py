"""The arguments and flags that several commands share, and how their values are read."""

import inspect
import json
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from bson import ObjectId

from scheduler.errors import InvalidArguments
from scheduler.model.codec import MAX_DATA, MAX_DEPTH
from scheduler.model.job import State
from scheduler.model.selector import Selection, read_selector

# JSON's escapes and indentation take more room than the stored data.
MAX_BYTES = 8 * MAX_DATA
_EXAMPLE = """Type an object such as '{"user_id": "u1"}', @file.json, or - for standard input."""
_VALUE_EXAMPLE = """Type a value such as '{"by": "u1"}' or '"yes"', @file.json, or -."""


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
Words = Annotated[
    list[str] | None, typer.Argument(metavar="ID|NAME", help="Jobs' ids, or job names.")
]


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


_selector = partial(flag, "Which jobs")

COMMON_FLAGS = {"as_json": JsonOption, "app": AppOption}
NAME_FLAG = {"names": _selector(list[str], "NAME", "With this name.", "--name")}
IDENTITY_FLAGS = {
    "ids": _selector(list[str], "ID,ID", "With one of these ids.", "--id"),
    **NAME_FLAG,
    "key": _selector(str, "KEY", "With this key, unique key or debounce key.", "--key"),
}
SELECTOR_FLAGS = {
    **IDENTITY_FLAGS,
    "states": _selector(list[str], "STATE,STATE", f"In any of: {', '.join(State)}.", "--state"),
    "data": _selector(list[str], "JSON", "With these arguments.", "--data"),
    "failing": _selector(bool, None, "Whose latest run failed.", "--failing"),
    "recurring": _selector(bool, None, "Only schedules.", "--recurring", "--schedules"),
}


def split_commas(values: Iterable[str] | None) -> list[str]:
    """The values of an option that may be repeated, or given as a,b."""
    return [part.strip() for value in values or () for part in value.split(",")]


def read_selections(words: list[str] | None, flags: Mapping[str, Any]) -> list[Selection]:
    """One selection for each id or name, narrowed by the other flags.

    All the selections are checked here, so that a mistake in one stops the command before it
    changes anything.
    """
    words = words or []
    ids, names = split_commas(flags.get("ids")), list(flags.get("names") or ())
    for word in words:
        if are_ids(word):
            ids += _split_ids(word)
        elif ids or flags.get("names") or any(map(are_ids, words)):
            # It is probably a mistyped id. Read as a name, it would silently select other jobs.
            raise typer.BadParameter(f"{word!r:.80} is not an id, which is 24 hexadecimal digits.")
        else:
            names.append(word)

    shared = Selection()
    if flags.get("key") is not None:
        shared["key"] = flags["key"]
    if flags.get("states"):
        shared["state"] = [state.lower() for state in split_commas(flags["states"])]
    if flags.get("data"):
        shared["data"] = read_objects(flags["data"])
    if flags.get("failing"):
        shared["failing"] = True
    if flags.get("recurring"):
        shared["recurring"] = True

    if ids and len(names) > 1:
        raise typer.BadParameter("With ids, give at most one name.")
    if ids and names:
        shared["name"] = names[0]
    selections = [shared | {"id": one} for one in dict.fromkeys(ids)]
    selections = selections or [shared | {"name": one} for one in dict.fromkeys(names)] or [shared]
    for selection in selections:
        read_selector(selection)
    return selections


def are_ids(word: str) -> bool:
    return bool(parts := _split_ids(word)) and all(map(ObjectId.is_valid, parts))


def _split_ids(word: str) -> list[str]:
    return word.replace(",", " ").split()


def read_object(given: str, label: str = "data") -> dict[str, Any]:
    """Read a JSON object from the command line, a file or standard input.

    `given` is the JSON itself, a file's name with or without "@" before it, or "-".
    """
    is_file = not given.lstrip().startswith(("{", "@")) and os.path.exists(given)
    value: dict[str, Any] = _read(f"@{given}" if is_file else given, label, _as_object, _EXAMPLE)
    return value


def read_value(given: str, label: str) -> Any:
    """Read any JSON value. `given` is the JSON itself, "@" and a file's name, or "-"."""
    return _read(given, label, lambda value: value, _VALUE_EXAMPLE)


def _read(given: str, label: str, check: Callable[[Any], Any], example: str) -> Any:
    source: str | bytes = given
    if given in ("-", "@-"):
        label, source = "standard input", sys.stdin.buffer.read(MAX_BYTES + 1)
    elif given.startswith("@"):
        label = given.removeprefix("@")
        source = _read_file(label)
    try:
        return check(_parse(source))
    except json.JSONDecodeError as error:
        fault = _syntax_fault(error, example)
    except UnicodeError:
        fault = "It is not UTF-8 text. Save it as UTF-8."
    except RecursionError:
        fault = f"It is nested more than {MAX_DEPTH} deep."
    except ValueError as error:
        fault = str(error)
    raise InvalidArguments(f"Cannot read {label} as JSON: {fault}")


def read_objects(sources: Iterable[str]) -> dict[str, Any]:
    """Read several JSON objects and merge them. A key may be in only one of them."""
    pairs = [pair for given in sources for pair in read_object(given).items()]
    return _without_repeats(pairs)


def _read_file(name: str) -> bytes:
    try:
        with Path(os.path.expanduser(name)).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidArguments(f"Cannot read the file {name!r}: {error.strerror}.") from None


def _parse(source: str | bytes) -> Any:
    if len(source) > MAX_BYTES:
        raise ValueError(f"It is over {MAX_BYTES:,} bytes. Keep it elsewhere and pass its id.")
    return json.loads(
        source,
        object_pairs_hook=_without_repeats,
        parse_constant=_finite_number,
        parse_float=_finite_number,
    )


def _as_object(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError(f"Arguments go by name. {_EXAMPLE}")
    return value


def _syntax_fault(error: json.JSONDecodeError, example: str) -> str:
    if not error.doc.strip():
        return f"It is empty. {example}"
    near = error.doc[error.pos : error.pos + 1]
    place = f"line {error.lineno}, column {error.colno}, at {repr(near) if near else 'the end'}"
    rules = "JSON takes straight double quotes, no comments and no comma before a closing bracket."
    return f"{error.msg} ({place}). {rules} {example}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document = dict(pairs)
    if len(document) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidArguments(f"The key {key!r:.80} is given twice. Keep one.")
    return document


def _finite_number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.80} is not a finite number. Type null, or put it in quotes.")
    return number
