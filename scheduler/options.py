"""The options of one scheduling call."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypedDict

from scheduler.checks import check_keywords, check_priority
from scheduler.codec import MAX_META, encode
from scheduler.errors import InvalidArguments
from scheduler.retry import Retry, check_retry
from scheduler.when import Duration, parse_duration, parse_zone


class CommonOptions(TypedDict, total=False):
    priority: int | str | None
    retry: Retry | int | None
    timeout: Duration | None
    timezone: str | None
    meta: Mapping[str, Any] | None


class JobOptions(CommonOptions, total=False):
    """What `now`, `schedule` and `push` take."""


@dataclass(frozen=True, slots=True)
class Options:
    """The options that are stored with a job, checked. Those left unset are the definition's."""

    priority: int | None = None
    retry: Retry | None = None
    timeout: timedelta | None = None
    timezone: str | None = None
    meta: dict[str, Any] | None = None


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


_CHECKS: dict[str, Any] = {
    "priority": check_priority,
    "retry": _check_stored_retry,
    "timeout": lambda value: check_span(value, "timeout"),
    "timezone": lambda name: parse_zone(name).key,
    "meta": _check_meta,
}
_NONE = Options()


def read_options(given: Mapping[str, Any], allowed: frozenset[str]) -> Options:
    if not given:
        return _NONE
    check_keywords(given, allowed)
    return Options(
        **{key: check(given[key]) for key, check in _CHECKS.items() if given.get(key) is not None}
    )
