"""The options of the calls that add jobs, and their validation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, Literal, TypedDict, get_args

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
from scheduler.when import (
    DaysToSkip,
    Duration,
    SkipDays,
    parse_duration,
    parse_skip_days,
    parse_zone,
)

MAX_PARENTS = 100_000

RunIf = Literal["succeeded", "ended", "failed"]


@dataclass(frozen=True, init=False)
class Debounce:
    """Turns calls in quick succession into one run with the latest data.

    Pass it as `debounce=Debounce("key", "30 seconds")`. A call during a run causes one more run
    after it.

    Raises:
        InvalidArguments: The key or `leading` is wrong.
        InvalidSchedule: A duration cannot be read.
    """

    key: str
    """Calls with the same job name and key are joined."""
    wait: timedelta
    """The job runs once no call has come for this long."""
    max_wait: timedelta | None
    """The job runs at the latest this long after the first call."""
    leading: bool
    """Run the first call after a quiet time at once. The calls that follow make one more run."""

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
        """When the job is due after a call at `now`, in a series that began at `first_call`."""
        quiet = later(now, self.wait)
        return quiet if self.max_wait is None else min(quiet, later(first_call, self.max_wait))


class CommonOptions(TypedDict, total=False):
    """The options of every call that adds a job or a schedule."""

    priority: int | str | None
    """Overrides the definition's: -100 to 100, "lowest", "low", "normal", "high" or "highest"."""
    retry: Retry | int | None
    """Overrides the definition's. It is stored with the job, so it takes no function or `on`."""
    timeout: Duration | None
    """Overrides the definition's limit on the length of a run."""
    expires: Duration | None
    """Overrides the definition's: the job is cancelled if it has not started this long after it
    was due. A schedule drops that tick."""
    timezone: str | None
    """The IANA zone in which a phrase or cron line is read. Default: the `timezone` setting."""
    meta: Mapping[str, Any] | None
    """Context that is stored beside the arguments, such as a tenant. Up to 100 kB."""


class PushOptions(CommonOptions, total=False):
    """The options of `push`."""

    after: Iterable[JobId] | JobId | None
    """Wait for these jobs, up to 100,000. By default, fail if one of them does not succeed."""
    run_if: RunIf | None
    """Run once the jobs in `after` have all "succeeded" (the default), or all "ended" in any state.
    With "failed", run once all have ended and one did not succeed, and be cancelled otherwise."""
    skip_days: DaysToSkip | None
    """Weekdays and dates. A due time on one of them moves to the same local time on the next
    allowed day. Retries and `reschedule` do not look at them."""
    session: Any
    """A session of your MongoDB client, to add the job inside your transaction."""
    on_commit: bool | None
    """In Django, add the job only if the surrounding `atomic()` commits."""


class JobOptions(PushOptions, total=False):
    """The options of `now` and `schedule`. `unique`, `key` and `debounce` exclude each other."""

    unique: Key | None
    """While a job of this name and key is unfinished, return that job and add nothing."""
    key: Key | None
    """Like `unique`, but for as long as the job is kept, finished or not."""
    debounce: Debounce | None
    """Turn calls in quick succession into one run with the latest data."""
    replace: bool | None
    """With `unique` or `key`: the existing job takes this call's data, time and options. If that
    job is running or has ended, it runs once more."""


@dataclass(frozen=True, slots=True)
class Options:
    """The validated options that are stored with a job. None means the definition's value."""

    priority: int | None = None
    retry: Retry | None = None
    timeout: timedelta | None = None
    expires: timedelta | None = None
    timezone: str | None = None
    meta: dict[str, Any] | None = None
    after: list[ObjectId] | None = None
    run_if: RunIf = "succeeded"
    key: str | None = None
    key_scope: str | None = None
    """The option that gave the key: `unique`, `key` or `debounce`."""
    replace: bool = False
    skip_days: SkipDays | None = None
    """A one-off job does not store them: they only move its due time."""

    @property
    def has_dependencies(self) -> bool:
        """With an empty `after` no parent can fail, so a job that needs a failure must not run."""
        return bool(self.after) or self.run_if == "failed"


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


def check_ids(jobs: Any, label: str) -> list[ObjectId]:
    """The ids of one job or of several, for `after` or `join`."""
    several = isinstance(jobs, Iterable) and not isinstance(jobs, str | bytes | Mapping)
    ids = [check_id(one) for one in islice(jobs if several else [jobs], MAX_PARENTS + 1)]
    if len(ids) > MAX_PARENTS:
        raise InvalidArguments(
            f"{label} takes at most {MAX_PARENTS:,} jobs. Gather them in groups, with a job each."
        )
    return ids


def _check_run_if(value: object) -> object:
    if value not in get_args(RunIf):
        raise InvalidArguments(f'run_if is "succeeded", "ended" or "failed", not {value!r:.80}.')
    return value


_CHECKS: dict[str, Any] = {
    "priority": check_priority,
    "retry": _check_stored_retry,
    "timeout": lambda value: check_span(value, "timeout"),
    "expires": lambda value: check_span(value, "expires"),
    "timezone": lambda name: parse_zone(name).key,
    "skip_days": parse_skip_days,
    "meta": _check_meta,
    "after": lambda jobs: list(dict.fromkeys(check_ids(jobs, "after"))),
    "run_if": _check_run_if,
}
_NONE = Options()


def read_options(given: Mapping[str, Any], allowed: frozenset[str]) -> Options:
    if not given:
        return _NONE
    if "after" in given and "after" not in allowed:
        raise InvalidArguments("A schedule takes no after=: its ticks alone say when it runs.")
    if "on_commit" in given and "on_commit" not in allowed:
        raise InvalidArguments(
            "A schedule takes no on_commit=. Make the call inside transaction.on_commit instead."
        )
    check_keywords(given, allowed)
    given = {word: value for word, value in given.items() if value is not None}
    if "run_if" in given and "after" not in given:
        raise InvalidArguments("run_if needs after=, which names the jobs that it is about.")
    if check_flag(given.get("on_commit", False), "on_commit") and "session" in given:
        raise InvalidArguments("on_commit and session exclude each other. Use one.")
    checked = {word: check(given[word]) for word, check in _CHECKS.items() if word in given}
    for word in ("after", "debounce"):
        if word in given and checked.get("skip_days"):
            raise InvalidArguments(
                f"skip_days and {word} exclude each other: {word} could delay the job until a "
                "skipped day."
            )
    return Options(**checked, **_read_key(given), replace=_read_replace(given))


def _read_replace(given: Mapping[str, Any]) -> bool:
    if not check_flag(given.get("replace", False), "replace"):
        return False
    if "unique" not in given and "key" not in given:
        raise InvalidArguments("replace needs unique= or key=, which says which job to replace.")
    if "after" in given:
        raise InvalidArguments(
            "replace and after exclude each other: a job cannot be given other parents."
        )
    return True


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
