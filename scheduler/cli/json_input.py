"""Reads JSON from the command line, a file or standard input, and names what is wrong with it."""

import json
import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from scheduler.errors import InvalidArguments
from scheduler.model.codec import MAX_DATA, MAX_DEPTH

# JSON's escapes and indentation take more room than the stored data.
MAX_BYTES = 8 * MAX_DATA
_EXAMPLE = """Type an object such as '{"user_id": "u1"}', @file.json, or - for standard input."""
_VALUE_EXAMPLE = """Type a value such as '{"by": "u1"}' or '"yes"', @file.json, or -."""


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
