"""The options of one scheduling call."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypedDict

from bson import ObjectId

from scheduler.errors import InvalidArguments
from scheduler.model.checks import (
    JobId,
    Key,
    check_flag,
    check_id,
    check_key,
    check_keywords,
    check_priority,
)
from scheduler.model.clock import later
from scheduler.model.codec import MAX_META, encode
from scheduler.model.retry import Retry, check_retry
from scheduler.when import Duration, parse_duration, parse_zone


@dataclass(frozen=True, init=False)
class Debounce:
    """Run once no call has come for `wait`, or `max_wait` after the first, with the latest data.

    With `leading`, a call after a quiet spell runs at once, and the calls that follow it make
    one more run.
    """

    key: str
    wait: timedelta
    max_wait: timedelta | None
    leading: bool

    def __init__(
        self, key: Key, wait: Duration, max_wait: Duration | None = None, leading: bool = False
    ) -> None:
        vars(self).update(
            key=check_key(key),
            wait=parse_duration(wait),
            max_wait=None if max_wait is None else parse_duration(max_wait),
            leading=check_flag(leading, "leading"),
        )

    def due(self, first_call: datetime, now: datetime) -> datetime:
        quiet = later(now, self.wait)
        return quiet if self.max_wait is None else min(quiet, later(first_call, self.max_wait))


MAX_PARENTS = 100_000


class CommonOptions(TypedDict, total=False):
    priority: int | str | None
    retry: Retry | int | None
    timeout: Duration | None
    timezone: str | None
    meta: Mapping[str, Any] | None


class PushOptions(CommonOptions, total=False):
    """What `push` takes."""

    after: Iterable[JobId] | JobId | None
    session: Any


class JobOptions(PushOptions, total=False):
    """What `now` and `schedule` take."""

    unique: Key | None
    key: Key | None
    debounce: Debounce | None


@dataclass(frozen=True, slots=True)
class Options:
    """The options that are stored with a job, checked. Those left unset are the definition's."""

    priority: int | None = None
    retry: Retry | None = None
    timeout: timedelta | None = None
    timezone: str | None = None
    meta: dict[str, Any] | None = None
    after: list[ObjectId] | None = None
    key: str | None = None
    key_scope: str | None = None
    """The option that gave the key: `unique`, `key` or `debounce`."""


def check_span(value: Duration, label: str) -> timedelta:
    if not (span := parse_duration(value)):
        raise InvalidArguments(f"{label} must be longer than zero.")
    return span


def _check_stored_retry(value: object) -> Retry:
    retry = check_retry(value)
    if callable(retry.backoff) or retry.on != (Exception,):
        raise InvalidArguments(
            "One job's Retry is stored with it, so it takes no function and no on=. "
            "Put those on the definition."
        )
    return retry


def _check_meta(meta: object) -> Any:
    if not isinstance(meta, Mapping):
        raise InvalidArguments(f"meta must be a dict, not a {type(meta).__name__}.")
    return encode(meta, "meta", MAX_META)


def _check_parents(after: Any) -> list[ObjectId]:
    several = isinstance(after, Iterable) and not isinstance(after, str | bytes | Mapping)
    ids = [check_id(one) for one in islice(after if several else [after], MAX_PARENTS + 1)]
    if len(ids) > MAX_PARENTS:
        raise InvalidArguments(
            f"after takes at most {MAX_PARENTS:,} jobs. Gather them in groups, with a job for each."
        )
    return list(dict.fromkeys(ids))


_CHECKS: dict[str, Any] = {
    "priority": check_priority,
    "retry": _check_stored_retry,
    "timeout": lambda value: check_span(value, "timeout"),
    "timezone": lambda name: parse_zone(name).key,
    "meta": _check_meta,
    "after": _check_parents,
}
_NONE = Options()


def read_options(given: Mapping[str, Any], allowed: frozenset[str]) -> Options:
    if not given:
        return _NONE
    if "after" in given and "after" not in allowed:
        raise InvalidArguments("A schedule takes no after=: its ticks alone say when it runs.")
    check_keywords(given, allowed)
    given = {word: value for word, value in given.items() if value is not None}
    checked = {word: check(given[word]) for word, check in _CHECKS.items() if word in given}
    return Options(**checked, **_read_key(given))


def _read_key(given: Mapping[str, Any]) -> dict[str, Any]:
    match [word for word in ("unique", "key", "debounce") if word in given]:
        case []:
            return {}
        case ["debounce"]:
            if "after" in given:
                raise InvalidArguments(
                    "debounce and after exclude each other: calls that become one job could name "
                    "different parents."
                )
            if not isinstance(given["debounce"], Debounce):
                raise InvalidArguments('Write debounce as Debounce("key", "30 seconds").')
            return {"key": given["debounce"].key, "key_scope": "debounce"}
        case [scope]:
            return {"key": check_key(given[scope], scope), "key_scope": scope}
        case several:
            raise InvalidArguments(f"{' and '.join(several)} exclude each other. Use one.")
