"""Whether and when a failed job runs again."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_count
from scheduler.model.outcome import Failed, Lost, Snoozed, describe
from scheduler.when import Duration, parse_duration

Backoff = (
    Literal["exponential", "linear", "constant"] | Callable[[int, BaseException], Duration | None]
)
Errors = tuple[type[BaseException], ...]


@dataclass(frozen=True, init=False)
class Retry:
    """Up to `attempts` runs in all, for errors of the types in `on`."""

    attempts: int
    backoff: Backoff
    delay: timedelta
    max_delay: timedelta
    jitter: float
    on: Errors

    def __init__(
        self,
        attempts: int,
        backoff: Backoff = "exponential",
        delay: Duration = timedelta(seconds=5),
        max_delay: Duration | None = None,
        jitter: float = 0.1,
        on: Errors | type[BaseException] = (Exception,),
    ) -> None:
        """`max_delay` defaults to an hour, or to `delay` if that is longer."""
        if not callable(backoff) and backoff not in ("exponential", "linear", "constant"):
            raise InvalidArguments(
                'backoff must be "exponential", "linear", "constant" or a function of the '
                f"attempt and the error, not {backoff!r}."
            )
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise InvalidArguments(f"jitter must be from 0 to 1, not {jitter!r}.")
        errors = tuple(on) if isinstance(on, tuple | list) else (on,)
        if not all(isinstance(e, type) and issubclass(e, BaseException) for e in errors):
            raise InvalidArguments(f"on must be exception classes, not {on!r}.")
        first = parse_duration(delay)
        longest = max(first, timedelta(hours=1)) if max_delay is None else parse_duration(max_delay)
        vars(self).update(
            attempts=check_count(attempts, "attempts"),
            backoff=backoff,
            delay=first,
            max_delay=longest,
            jitter=jitter,
            on=errors,
        )

    def allows(self, error: BaseException, attempt: int) -> bool:
        return attempt < self.attempts and isinstance(error, self.on)

    def delay_after(self, attempt: int, error: BaseException) -> timedelta | None:
        """The wait after attempt number `attempt`, counted from 1, has failed. None: no retry."""
        if callable(self.backoff):
            if (wait := self.backoff(attempt, error)) is None:
                return None
            seconds = parse_duration(wait).total_seconds()
        else:
            growth = {"exponential": 2 ** min(attempt - 1, 64), "linear": attempt, "constant": 1}
            seconds = self.delay.total_seconds() * growth[self.backoff]
        longest = self.max_delay.total_seconds()
        spread = random.uniform(1 - self.jitter, 1 + self.jitter)
        # Capped before the jitter too, so that jobs at the cap still part from each other.
        return timedelta(seconds=min(min(seconds, longest) * spread, longest))


def check_retry(value: object) -> Retry:
    return value if isinstance(value, Retry) else Retry(check_count(value, "retry"))


class Snooze(Exception):
    """Raise it in a handler to run the job again after `delay`, with no attempt used."""

    def __init__(self, delay: Duration) -> None:
        self.delay = parse_duration(delay)
        super().__init__(self.delay)


class Abort(Exception):
    """Raise it in a handler to fail the job with no retry."""


# From so many lost locks on, a job may be what kills workers.
UNSTOCKED_LOSSES = 2
"""It is not locked ahead, where it could lose a lock without running."""
QUARANTINE_LOSSES = 3
"""It runs beside no other such job."""
MAX_LOSSES = 5

SUSPECT_LOSSES = 5
"""A task that lost this many locks runs alone, so that its next losses are its own."""
MAX_TASK_LOSSES = 10


def judge(error: BaseException, attempt: int, retry: Retry | None) -> Failed | Snoozed:
    if isinstance(error, Snooze) and isinstance(getattr(error, "delay", None), timedelta):
        return Snoozed(error.delay)
    failed = Failed.raising(error)
    if retry is None or isinstance(error, Abort) or not retry.allows(error, attempt):
        return failed
    try:
        return replace(failed, retry_in=retry.delay_after(attempt, error))
    except BaseException as fault:
        note = f" (The backoff function failed too, so the plain delay applies: {describe(fault)})"
        return replace(failed, error=failed.error + note, retry_in=retry.delay)


def judge_loss(losses: int, lock_lifetime: timedelta) -> Lost:
    if losses + 1 >= MAX_LOSSES:
        return Lost(
            f"The job lost its lock {MAX_LOSSES} times, so it probably kills its worker, as by "
            'running out of memory. With run_in="process", a crash fails only the job.'
        )
    if losses == 0:
        return Lost("Its worker died, froze or lost the database.", timedelta(0))
    # At random, so that the jobs that ran beside a killer part from it.
    delay = lock_lifetime / 4 * 2 ** (losses - 1) * random.random()
    return Lost("Its worker died, froze or lost the database again.", delay)


def judge_task_loss(losses: int) -> Lost:
    """People kill scripts far more often than workers, so a loss says less about a task."""
    if losses + 1 >= MAX_TASK_LOSSES:
        return Lost(
            f"The task lost its lock {MAX_TASK_LOSSES} times, so it probably kills its script, "
            "as by running out of memory."
        )
    # Any delay sends it to the end of the list, out of the way of the next kill.
    delay = timedelta(microseconds=1 if losses else 0)
    return Lost("Its script died, froze, dropped it or lost the database.", delay)
