"""The job definitions of one app."""

import inspect
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal

from scheduler.errors import InvalidArguments
from scheduler.model.arguments import Arguments
from scheduler.model.bulk import Bulk, BulkContext, ItemArguments
from scheduler.model.checks import (
    check_count,
    check_flag,
    check_keywords,
    check_name,
    check_priority,
)
from scheduler.model.context import JobContext
from scheduler.model.encryption import Keyring
from scheduler.model.handlers import check_excluded, check_handler, check_parameters
from scheduler.model.hooks import Hooks
from scheduler.model.limits import Limit, Limits, Rate, read_limits
from scheduler.model.options import check_span
from scheduler.model.recurring import Declaration, Every, RepeatOptions, read_declaration
from scheduler.model.retry import Retry, check_retry
from scheduler.settings import Settings, parse_keep
from scheduler.when import Duration


class DefinitionOptions(RepeatOptions, total=False):
    """The options of `@app.job`."""

    concurrency: int | None
    """How many jobs of this name one worker runs at once. Default: `default_concurrency`."""
    lock_limit: int | None
    """How many jobs of this name one worker holds locked, until their outcomes are stored.

    The default is `default_lock_limit`, or else twice `concurrency`. With `batch_lock` it is 2,000,
    or `concurrency` if that is higher.
    """
    batch_lock: bool | None
    """Lock many jobs in one write, for floods of tiny jobs. Not with a limit or a rate."""
    priority: int | str | None
    """-100 to 100, or "lowest", "low", "normal", "high" or "highest". The default is 0."""
    retry: Retry | int | None
    """A `Retry`, or the number of attempts. Without it, a job that raises has failed."""
    timeout: Duration | None
    """A run that takes longer is cancelled, and fails with `TimeoutError`."""
    expires: Duration | None
    """A job that has not started this long after it was due is cancelled, or its tick dropped."""
    run_in: Literal["process"] | None
    """"process" runs the handler in a child process: for code that is CPU-bound or may crash."""
    keep: Duration | None
    """How long a succeeded or cancelled job stays, or "forever". Default: the `keep` setting.

    With 0, a succeeded job is deleted by the write that ends it, so nothing can wait for it.
    """
    global_limit: Limit | int | None
    """How many jobs run at once across all workers: a number, or a `Limit` with `per`."""
    rate_limit: Rate | None
    """How many jobs start in a period across all workers, such as `Rate(100, "1 minute")`."""
    fair_by: str | None
    """The name of an argument. Within a priority, its values take turns. Not with `batch_lock`."""
    timezone: str | None
    """The IANA zone in which `every` is read. The default is the `timezone` setting."""
    every: Every | None
    """A schedule, such as "day at 9am". Each worker that runs this name declares it."""


SCHEDULE_OPTIONS = (*RepeatOptions.__optional_keys__, "timezone")
"""The options that only a definition with `every` takes."""


@dataclass(frozen=True, slots=True)
class Spec:
    """A validated definition, with the defaults from the settings filled in."""

    name: str
    function: Callable[..., Any]
    arguments: Arguments
    run_in: str
    concurrency: int
    lock_limit: int
    batch_lock: bool
    priority: int
    retry: Retry | None
    timeout: timedelta | None
    expires: timedelta | None
    keep: timedelta | None
    limits: Limits | None
    fair_by: str | None
    schedule: Declaration | None
    bulk: Bulk | None

    def call(self, job: JobContext) -> Any:
        """Call the handler with the job's arguments."""
        if self.bulk:
            assert isinstance(self.arguments, ItemArguments)
            assert isinstance(job, BulkContext)
            return self.arguments.call(job)
        secrets = job.secrets if job.locked.format > 1 else None
        return self.function(**self.arguments.restore(job.data, job.locked.shapes, secrets))


class Registry(Hooks):
    """The definitions and hooks of one app."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self.specs: dict[str, Spec] = {}
        self.keyring = Keyring(settings.secret_keys)
        self.warn_once = lru_cache(maxsize=1000)(logging.getLogger("scheduler").warning)
        """Logs a warning about a call that is allowed, but is probably a mistake."""

    def define(
        self,
        name: str,
        function: Callable[..., Any],
        options: DefinitionOptions,
        exclude_args: Collection[str] = (),
        bulk: Bulk | None = None,
    ) -> Spec:
        name = check_name(name)
        check_handler(name, function)
        self.check_free(name, function)
        check_keywords(options, {*DefinitionOptions.__optional_keys__, "exclude_args"})
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        settings = self._settings
        concurrency = given.get("concurrency", settings.default_concurrency)
        check_count(concurrency, "concurrency")
        batch_lock = check_flag(given.get("batch_lock", False), "batch_lock")
        # Twice the concurrency lets new jobs start while finished ones are being stored.
        default_lock_limit = settings.default_lock_limit or min(2 * concurrency, 2**31 - 1)
        lock_limit = given.get(
            "lock_limit", max(2000, concurrency) if batch_lock else default_lock_limit
        )
        limits = read_limits(given.get("global_limit"), given.get("rate_limit"), batch_lock)
        excluded = check_excluded(exclude_args or ())
        per = limits.per if limits else None
        fair_by = _check_fair_by(given.get("fair_by"), per, batch_lock)
        if bulk:
            _check_bulk_options(name, given, per)
            arguments: Arguments = ItemArguments(name, function, self.keyring, excluded)
        else:
            arguments = Arguments(name, function, self.keyring, excluded, per, fair_by)
        check_parameters(name, function, arguments.named.values())
        self.specs[name] = Spec(
            name=name,
            function=function,
            arguments=arguments,
            run_in=_where_to_run(function, given.get("run_in")),
            concurrency=concurrency,
            lock_limit=check_count(lock_limit, "lock_limit"),
            batch_lock=batch_lock,
            priority=check_priority(given.get("priority", 0)),
            retry=check_retry(given["retry"]) if "retry" in given else None,
            timeout=check_span(given["timeout"], "timeout") if "timeout" in given else None,
            expires=_check_expires(given["expires"], bulk) if "expires" in given else None,
            keep=parse_keep(given["keep"], allow_zero=True) if "keep" in given else settings.keep,
            limits=limits,
            fair_by=fair_by,
            schedule=self._schedule(name, arguments, given),
            bulk=bulk,
        )
        return self.specs[name]

    def check_free(self, name: str, function: Callable[..., Any]) -> None:
        if taken := self.specs.get(name):
            raise InvalidArguments(
                f'The job "{name}" is defined twice, in {taken.function.__module__} and in '
                f'{function.__module__}. Give one its own name: @app.job("another-name").'
            )

    def select(self, names: Iterable[str], exclude: Iterable[str]) -> dict[str, Spec]:
        """The definitions that match `names` (all, if it is empty) and not `exclude`."""
        chosen = {} if names else dict(self.specs)
        for pattern in names:
            if not (found := self._matching(pattern)):
                raise InvalidArguments(
                    f"No job's name matches {pattern!r}. "
                    f"Defined are: {', '.join(sorted(self.specs)) or 'none'}."
                )
            chosen |= found
        for pattern in exclude:
            for name in self._matching(pattern):
                chosen.pop(name, None)
        return chosen

    def _matching(self, pattern: str) -> dict[str, Spec]:
        return {
            n: spec for n, spec in self.specs.items() if n == pattern or fnmatchcase(n, pattern)
        }

    def _schedule(
        self, name: str, arguments: Arguments, given: dict[str, Any]
    ) -> Declaration | None:
        options = {k: given[k] for k in SCHEDULE_OPTIONS if k in given}
        if "every" in given:
            data = arguments.pack({})
            return read_declaration(given["every"], name, data, options, self._settings.timezone)
        if options:
            raise InvalidArguments(f'"{name}" has {", ".join(options)} but no every=.')
        return None


def _check_bulk_options(name: str, given: dict[str, Any], per: str | None) -> None:
    refusals = {
        "per": (per, "its limits count calls, and a call has the items of many keys"),
        "fair_by": (given.get("fair_by"), "a call has the items of many values"),
        "every": (given.get("every"), "a schedule has no item to give it"),
        "batch_lock": (given.get("batch_lock"), "each call is locked in one write anyway"),
    }
    for option, (value, why) in refusals.items():
        if value:
            raise InvalidArguments(f'The bulk handler "{name}" takes no {option}=: {why}.')


def _check_fair_by(fair_by: object, per: str | None, batch_lock: bool) -> str | None:
    if fair_by is None:
        return None
    if not isinstance(fair_by, str) or not fair_by.isidentifier():
        raise InvalidArguments(
            f"fair_by is the name of one of the handler's arguments, not {fair_by!r:.80}."
        )
    if batch_lock:
        raise InvalidArguments(
            "fair_by does not combine with batch_lock, which locks many jobs ahead of a new "
            "value's first. Leave one of them out."
        )
    if per not in (None, fair_by):
        raise InvalidArguments(
            f"fair_by={fair_by!r} does not combine with a limit per {per!r}: a job waits behind "
            "one key. Use the same argument for both, or call app.throttle in the handler."
        )
    return fair_by


def _check_expires(value: Duration, bulk: Bulk | None) -> timedelta:
    expires = check_span(value, "expires")
    if bulk and expires <= bulk.wait:
        raise InvalidArguments(
            "expires must be longer than wait, or items would expire while their list fills."
        )
    return expires


def _where_to_run(function: Callable[..., Any], run_in: object) -> str:
    default = "loop" if inspect.iscoroutinefunction(function) else "thread"
    if run_in not in (None, default, "process"):
        raise InvalidArguments(
            f'run_in can be "process", not {run_in!r}. Without it, an async def runs on the '
            "event loop and a plain def on a thread."
        )
    return str(run_in or default)
