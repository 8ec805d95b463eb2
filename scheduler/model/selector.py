"""Selectors say which jobs a call is about. Only `where` can hold a query operator."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypedDict, TypeGuard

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
from scheduler.model.clock import EPOCH
from scheduler.model.codec import BSON, MAX_META, encode
from scheduler.model.error_kind import kind_of
from scheduler.model.job import State

MAX_IDS = 1_000_000
MAX_NAMES = 1_000
MAX_ERROR_TEXT = 3_000
"""More than a stored error has. Its pattern stays within the 16 kB that MongoDB 7.0 allows."""

Order = Literal["added", "due"]

_MILLISECOND = timedelta(milliseconds=1)


class Selection(TypedDict, total=False):
    """The selectors. A job is selected if it matches all that are given."""

    id: JobId | Collection[JobId] | None
    """The job's id or the job, or any of a list of up to 1,000,000."""
    name: str | Collection[str] | None
    """The job's name, or any of a list of up to 1,000."""
    key: Key | None
    """The job's `key`, or its `unique` or debounce key."""
    state: str | Collection[str] | None
    """One state, or any of a list of states."""
    data: Mapping[str, Any] | None
    """Values of arguments. A dotted name reaches into one. It has no index, so add `name`."""
    meta: Mapping[str, Any] | None
    """Values in `meta`, as for `data`."""
    failing: bool | None
    """Whether the job's latest run failed."""
    error: str | None
    """A failing job's kind of error, as `errors` gives it. A whole message stands for its kind."""
    error_contains: str | None
    """Text in a failing job's error, in upper or lower case."""
    disabled: bool | None
    """Whether the job is disabled."""
    recurring: bool | None
    """Whether the job is a schedule."""
    where: Mapping[str, Any] | None
    """A raw MongoDB filter on the stored document. Never build it from a request."""


@dataclass(frozen=True, slots=True)
class Selector:
    """A `Selection` that has been validated."""

    id: ObjectId | tuple[ObjectId, ...] | None = None
    """Several ids are sorted, and each is there once. The same holds for names."""
    name: str | tuple[str, ...] | None = None
    key: str | None = None
    state: tuple[State, ...] | None = None
    data: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    failing: bool | None = None
    error: str | None = None
    error_contains: str | None = None
    disabled: bool | None = None
    recurring: bool | None = None
    where: Mapping[str, Any] | None = None
    progress: Callable[[int], object] | None = None
    """For an edit: told after each page of jobs how many have been changed so far."""

    @property
    def ids(self) -> tuple[ObjectId, ...] | None:
        return (self.id,) if isinstance(self.id, ObjectId) else self.id

    @property
    def names(self) -> tuple[str, ...] | None:
        return (self.name,) if isinstance(self.name, str) else self.name

    @property
    def by_error(self) -> bool:
        return self.error is not None or self.error_contains is not None


class Ordering(NamedTuple):
    """The order of a list of jobs."""

    by_due: bool
    reverse: bool


class Position(NamedTuple):
    """A job's place in a list. In due order it has the time, since the job may move or be gone."""

    due_at: datetime | None
    id: ObjectId

    def __str__(self) -> str:
        if self.due_at is None:
            return str(self.id)
        return f"{self.id}_{(self.due_at - EPOCH) // _MILLISECOND}"


def read_ordering(order: object, reverse: bool) -> Ordering:
    if order not in ("added", "due"):
        raise InvalidArguments(f'order must be "added" or "due", not {order!r:.80}.')
    return Ordering(order == "due", reverse)


def read_position(after_id: object) -> Position:
    """Read a page's `next_id`, or a job's id."""
    if isinstance(after_id, str) and (parts := re.fullmatch(r"(\w+)_(-?\d{1,15})", after_id)):
        with suppress(OverflowError):
            return Position(EPOCH + int(parts[2]) * _MILLISECOND, check_id(parts[1]))
    return Position(None, check_id(after_id))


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


def _check_ids(value: object) -> ObjectId | tuple[ObjectId, ...]:
    if not _is_list(value):
        return check_id(value)
    ids = set(map(check_id, _within(value, MAX_IDS, "id")))
    return tuple(sorted(ids, key=attrgetter("binary")))


def _check_names(value: object) -> str | tuple[str, ...]:
    if not _is_list(value):
        return check_name(value)
    return tuple(sorted(set(map(check_name, _within(value, MAX_NAMES, "name")))))


def _is_list(value: object) -> TypeGuard[Collection[object]]:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


def _within(values: Collection[object], most: int, label: str) -> Collection[object]:
    if len(values) > most:
        raise InvalidArguments(f"{label} takes a list of up to {most:,}, not {len(values):,}.")
    return values


def _check_error_text(value: object, label: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ERROR_TEXT:
        raise InvalidArguments(
            f"{label} must be text of 1 to {MAX_ERROR_TEXT:,} characters, not {value!r:.80}."
        )
    return value.encode(errors="replace").decode()  # As an error is stored.


def _check_states(value: Any) -> tuple[State, ...]:
    words: Collection[Any] = value if _is_list(value) else [value]
    try:
        return tuple(State(word) for word in words)
    except ValueError:
        raise InvalidArguments(
            f"state must be one of {', '.join(State)}, not {value!r:.80}."
        ) from None


def _check_values(value: object, label: str) -> Any:
    data = encode(_check_mapping(value, label), label, MAX_META)
    for path in data:
        if any(not part or part.startswith("$") for part in path.split(".")):
            raise InvalidArguments(
                f"{label} selects by {'argument' if label == 'data' else 'field'} names, "
                f"and {path!r:.80} is not one. "
                "In Python, a MongoDB filter goes in where=."
            )
    return data


def _check_filter(value: object) -> Mapping[str, Any]:
    query = _check_mapping(value, "where")
    try:
        bson.encode(query, codec_options=BSON)
    except (BSONError, OverflowError, ValueError) as error:
        raise InvalidArguments(f"where is not a filter that MongoDB can read: {error}") from None
    return query


def _check_mapping(value: object, label: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidArguments(f"{label} must be a dict, not {type(value).__name__}.")
    return value


_CHECKS: dict[str, Any] = {
    "id": _check_ids,
    "name": _check_names,
    "key": check_key,
    "state": _check_states,
    "data": lambda value: _check_values(value, "data"),
    "meta": lambda value: _check_values(value, "meta"),
    "error": lambda value: kind_of(_check_error_text(value, "error")),
    "error_contains": lambda value: _check_error_text(value, "error_contains"),
    "disabled": lambda value: check_flag(value, "disabled"),
    "failing": lambda value: check_flag(value, "failing"),
    "recurring": lambda value: check_flag(value, "recurring"),
    "where": _check_filter,
}
