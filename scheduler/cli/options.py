"""The arguments and flags that say which jobs a command is about."""

import json
import math
import os
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from bson import ObjectId

from scheduler.cli.common import split_commas
from scheduler.errors import InvalidArguments
from scheduler.model.codec import MAX_DATA, MAX_DEPTH
from scheduler.model.job import State
from scheduler.model.selector import Selection, read_selector


def _selector(flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(*flag.split(), metavar=metavar, help=help, rich_help_panel="Which jobs")


Words = Annotated[
    list[str] | None, typer.Argument(metavar="ID|NAME", help="Jobs' ids, or job names.")
]
Ids = Annotated[list[str] | None, _selector("--id", "ID,ID", "With one of these ids.")]
Names = Annotated[list[str] | None, _selector("--name", "NAME", "With this name.")]
Key = Annotated[str | None, _selector("--key", "KEY", "With this key, unique key or debounce key.")]
States = Annotated[
    list[str] | None, _selector("--state", "STATE,STATE", f"In any of: {', '.join(State)}.")
]
Data = Annotated[list[str] | None, _selector("--data", "JSON", "With these arguments.")]
Failing = Annotated[bool, _selector("--failing", None, "Whose latest run failed.")]
Recurring = Annotated[bool, _selector("--recurring --schedules", None, "Schedules alone.")]


def read_selections(context: typer.Context) -> list[Selection]:
    """One selection for each id or name, narrowed by the other flags. All are checked first."""
    given = context.params
    ids, names = split_commas(given.get("ids")), list(given.get("names") or ())
    for word in given.get("words") or ():
        if are_ids(word):
            ids += _parts(word)
        elif ids or given.get("names") or any(map(are_ids, given["words"])):
            # As a name it would narrow or widen the choice unseen.
            raise typer.BadParameter(f"{word!r:.80} is not an id, which is 24 hexadecimal digits.")
        else:
            names.append(word)

    shared = Selection()
    if given.get("key") is not None:
        shared["key"] = given["key"]
    if given.get("states"):
        shared["state"] = [state.lower() for state in split_commas(given["states"])]
    if given.get("data"):
        shared["data"] = read_objects(given["data"])
    if given.get("failing"):
        shared["failing"] = True
    if given.get("recurring"):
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
    return bool(parts := _parts(word)) and all(map(ObjectId.is_valid, parts))


def _parts(word: str) -> list[str]:
    return word.replace(",", " ").split()


# JSON's escapes and indentation take more room than the stored data.
MAX_BYTES = 8 * MAX_DATA
_EXAMPLE = """Type an object such as '{"user_id": "u1"}', @file.json, or - for standard input."""


def read_object(given: str, label: str = "data") -> dict[str, Any]:
    """`given` is JSON, a file's name with or without "@" before it, or "-"."""
    source: str | bytes = given
    if given in ("-", "@-"):
        label, source = "standard input", sys.stdin.buffer.read(MAX_BYTES + 1)
    elif given.startswith("@") or (not given.lstrip().startswith("{") and os.path.exists(given)):
        label = given.removeprefix("@")
        source = _read_file(label)
    try:
        return _parse(source)
    except json.JSONDecodeError as error:
        fault = _syntax_fault(error)
    except UnicodeError:
        fault = "It is not UTF-8 text. Save it as UTF-8."
    except RecursionError:
        fault = f"It is nested more than {MAX_DEPTH} deep."
    except ValueError as error:
        fault = str(error)
    raise InvalidArguments(f"Cannot read {label} as JSON: {fault}")


def read_objects(givens: Iterable[str]) -> dict[str, Any]:
    """Several objects as one."""
    pairs = [pair for given in givens for pair in read_object(given).items()]
    return _without_repeats(pairs)


def _read_file(name: str) -> bytes:
    try:
        with Path(os.path.expanduser(name)).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidArguments(f"Cannot read the file {name!r}: {error.strerror}.") from None


def _parse(source: str | bytes) -> dict[str, Any]:
    if len(source) > MAX_BYTES:
        raise ValueError(f"It is over {MAX_BYTES:,} bytes. Keep it elsewhere and pass its id.")
    value = json.loads(
        source, object_pairs_hook=_without_repeats, parse_constant=_finite, parse_float=_finite
    )
    if not isinstance(value, dict):
        raise ValueError(f"Arguments go by name. {_EXAMPLE}")
    return value


def _syntax_fault(error: json.JSONDecodeError) -> str:
    if not error.doc.strip():
        return f"It is empty. {_EXAMPLE}"
    near = error.doc[error.pos : error.pos + 1]
    place = f"line {error.lineno}, column {error.colno}, at {repr(near) if near else 'the end'}"
    rules = "JSON takes straight double quotes, no comments and no comma before a closing bracket."
    return f"{error.msg} ({place}). {rules} {_EXAMPLE}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document = dict(pairs)
    if len(document) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidArguments(f"The key {key!r:.80} is given twice. Keep one.")
    return document


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.80} is not a finite number. Type null, or put it in quotes.")
    return number
