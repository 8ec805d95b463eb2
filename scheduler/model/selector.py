"""Selectors say which jobs a call is about. Only `where` can hold a query operator."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import bson
from bson import ObjectId
from bson.errors import BSONError

from scheduler.errors import InvalidArguments
from scheduler.model.checks import (
    JobId,
    Key,
    check_flag,
    check_id,
    check_key,
    check_keywords,
    check_name,
)
from scheduler.model.codec import BSON, MAX_META, encode
from scheduler.model.job import State


class Selection(TypedDict, total=False):
    """The selectors. A job is selected if it matches all that are given."""

    id: JobId | None
    """The job's id, or the job."""
    name: str | None
    """The job's name."""
    key: Key | None
    """The job's `key`, or its `unique` or debounce key."""
    state: str | Collection[str] | None
    """One state, or any of a list of states."""
    data: Mapping[str, Any] | None
    """Values of arguments. A dotted name reaches into one. It has no index, so add `name`."""
    failing: bool | None
    """Whether the job's latest run failed."""
    recurring: bool | None
    """Whether the job is a schedule."""
    where: Mapping[str, Any] | None
    """A raw MongoDB filter on the stored document. Never build it from a request."""


@dataclass(frozen=True, slots=True)
class Selector:
    """A `Selection` that has been validated."""

    id: ObjectId | None = None
    name: str | None = None
    key: str | None = None
    state: tuple[State, ...] | None = None
    data: dict[str, Any] = field(default_factory=dict)
    failing: bool | None = None
    recurring: bool | None = None
    where: Mapping[str, Any] | None = None
    progress: Callable[[int], object] | None = None
    """For an edit: told after each page of jobs how many have been changed so far."""


def read_selector(given: Mapping[str, Any]) -> Selector:
    check_keywords(given, _CHECKS, "selector")
    return Selector(**{k: _CHECKS[k](value) for k, value in given.items() if value is not None})


def read_strict_selector(given: Mapping[str, Any]) -> Selector:
    """For calls that change jobs. A `None` passed by mistake must not select more jobs."""
    if not given:
        raise InvalidArguments("Say which jobs to change, with a selector such as id= or name=.")
    for word, value in given.items():
        if value is None or (isinstance(value, Collection) and not value):
            raise InvalidArguments(f"The selector {word} is {value!r}, so no job was changed.")
    return read_selector(given)


def _check_states(value: Any) -> tuple[State, ...]:
    words = value if isinstance(value, list | tuple | set | frozenset) else [value]
    try:
        return tuple(State(word) for word in words)
    except ValueError:
        raise InvalidArguments(
            f"state must be one of {', '.join(State)}, not {value!r:.80}."
        ) from None


def _check_data(value: object) -> Any:
    data = encode(_check_mapping(value), "data", MAX_META)
    for path in data:
        if any(not part or part.startswith("$") for part in path.split(".")):
            raise InvalidArguments(
                f"data selects by argument names, and {path!r:.80} is not one. "
                "In Python, a MongoDB filter goes in where=."
            )
    return data


def _check_filter(value: object) -> Mapping[str, Any]:
    query = _check_mapping(value)
    try:
        bson.encode(query, codec_options=BSON)
    except (BSONError, OverflowError, ValueError) as error:
        raise InvalidArguments(f"where is not a filter that MongoDB can read: {error}") from None
    return query


def _check_mapping(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidArguments(f"data and where must be dicts, not {type(value).__name__}.")
    return value


_CHECKS: dict[str, Any] = {
    "id": check_id,
    "name": check_name,
    "key": check_key,
    "state": _check_states,
    "data": _check_data,
    "failing": lambda value: check_flag(value, "failing"),
    "recurring": lambda value: check_flag(value, "recurring"),
    "where": _check_filter,
}
