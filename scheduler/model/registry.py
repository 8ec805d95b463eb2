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
    """What `@app.job` takes."""

    concurrency: int | None
    lock_limit: int | None
    batch_lock: bool | None
    priority: int | str | None
    retry: Retry | int | None
    timeout: Duration | None
    run_in: Literal["process"] | None
    keep: Duration | None
    global_limit: Limit | int | None
    rate_limit: Rate | None
    timezone: str | None
    every: Every | None


@dataclass(frozen=True, slots=True)
class Spec:
    """A definition, with the settings' defaults filled in."""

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
    keep: timedelta | None
    limits: Limits | None
    schedule: Declaration | None

    def call(self, job: JobContext) -> Any:
        """Call the handler with the job's arguments."""
        secrets = job.secrets if job.locked.format > 1 else None
        return self.function(**self.arguments.restore(job.data, job.locked.shapes, secrets))


class Registry(Hooks):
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
    ) -> Spec:
        name = check_name(name)
        check_handler(name, function)
        if taken := self.specs.get(name):
            raise InvalidArguments(
                f'The job "{name}" is defined twice, in {taken.function.__module__} and in '
                f'{function.__module__}. Give one its own name: @app.job("another-name").'
            )
        check_keywords(options, {*DefinitionOptions.__optional_keys__, "exclude_args"})
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        settings = self._settings
        concurrency = given.get("concurrency", settings.default_concurrency)
        check_count(concurrency, "concurrency")
        batch_lock = check_flag(given.get("batch_lock", False), "batch_lock")
        # By default, one round of jobs may start while the last one's outcomes are stored.
        usual = settings.default_lock_limit or min(2 * concurrency, 2**31 - 1)
        lock_limit = given.get("lock_limit", max(1000, concurrency) if batch_lock else usual)
        limits = read_limits(given.get("global_limit"), given.get("rate_limit"))
        if limits and batch_lock:
            raise InvalidArguments(
                "batch_lock does not combine with global_limit or rate_limit, which admit jobs "
                "one by one. Leave it out."
            )
        excluded = check_excluded(exclude_args or ())
        arguments = Arguments(
            name, function, self.keyring, excluded, limits.per if limits else None
        )
        check_parameters(name, function, arguments.named.values())
        self.specs[name] = Spec(
            name=name,
            function=function,
            arguments=arguments,
            run_in=_place(function, given.get("run_in")),
            concurrency=concurrency,
            lock_limit=check_count(lock_limit, "lock_limit"),
            batch_lock=batch_lock,
            priority=check_priority(given.get("priority", 0)),
            retry=check_retry(given["retry"]) if "retry" in given else None,
            timeout=check_span(given["timeout"], "timeout") if "timeout" in given else None,
            keep=parse_keep(given["keep"]) if "keep" in given else settings.keep,
            limits=limits,
            schedule=self._schedule(name, arguments, given),
        )
        return self.specs[name]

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
        options = {
            k: given[k] for k in (*RepeatOptions.__optional_keys__, "timezone") if k in given
        }
        if "every" in given:
            data = arguments.pack({})
            return read_declaration(given["every"], name, data, options, self._settings.timezone)
        if options:
            raise InvalidArguments(f'"{name}" has {", ".join(options)} but no every=.')
        return None


def _place(function: Callable[..., Any], run_in: object) -> str:
    natural = "loop" if inspect.iscoroutinefunction(function) else "thread"
    if run_in not in (None, natural, "process"):
        raise InvalidArguments(
            f'run_in can be "process", not {run_in!r}. Without it, an async def runs on the '
            "event loop and a plain def on a thread."
        )
    return str(run_in or natural)
