"""The options of one scheduling call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from scheduler.checks import check_keywords, check_priority
from scheduler.codec import MAX_META, encode
from scheduler.errors import InvalidArguments
from scheduler.when import parse_zone


class CommonOptions(TypedDict, total=False):
    priority: int | str | None
    timezone: str | None
    meta: Mapping[str, Any] | None


class JobOptions(CommonOptions, total=False):
    """What `now`, `schedule` and `push` take."""


@dataclass(frozen=True, slots=True)
class Options:
    """The options that are stored with a job, checked. Those left unset are the definition's."""

    priority: int | None = None
    timezone: str | None = None
    meta: dict[str, Any] | None = None


def _check_meta(meta: object) -> Any:
    if not isinstance(meta, Mapping):
        raise InvalidArguments(f"meta must be a dict, not a {type(meta).__name__}.")
    return encode(meta, "meta", MAX_META)


_CHECKS: dict[str, Any] = {
    "priority": check_priority,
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
