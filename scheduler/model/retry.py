"""Decides whether and when a job runs again after an error or a lost lock."""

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

# A job that keeps losing its lock may be a poison job: one that kills its worker. Each constant
# is the number of lost locks from which a rule applies.
NO_PREFETCH_LOSSES = 2
"""The job is not prefetched, because there it could lose a lock without having run."""
POISON_JOB_LOSSES = 3
"""The job does not run beside another such job, so that a crash shows which one is at fault."""
MAX_LOSSES = 5
"""The job fails."""

POISON_TASK_LOSSES = 5
"""The task runs alone, so that it takes no other task with it if it kills its script."""
MAX_TASK_LOSSES = 10
"""The task fails."""

_FINAL = "__scheduler_final__"


@dataclass(frozen=True, init=False)
class Retry:
    """When and how often a failed job runs again. `retry=5` means `Retry(5)`.

    Raises:
        InvalidArguments: An argument is out of range or of the wrong kind.
        InvalidSchedule: A duration cannot be read.
    """

    attempts: int
    """The number of runs in all, including the first."""
    backoff: Backoff
    """How the wait grows: "exponential", "linear" or "constant".

    It may also be a function of the attempt and the error that returns a duration, or None for no
    retry.
    """
    delay: timedelta
    """The first wait."""
    max_delay: timedelta
    """The longest wait. The default is an hour, or `delay` if that is longer."""
    jitter: float
    """Each wait varies at random by up to this share, from 0 to 1."""
    on: Errors
    """The classes of the errors that are retried."""

    def __init__(
        self,
        attempts: int,
        backoff: Backoff = "exponential",
        delay: Duration = timedelta(seconds=5),
        max_delay: Duration | None = None,
        jitter: float = 0.1,
        on: Errors | type[BaseException] = (Exception,),
    ) -> None:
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
        """Whether attempt number `attempt`, which raised `error`, may be followed by another."""
        return attempt < self.attempts and isinstance(error, self.on)

    def delay_after(self, attempt: int, error: BaseException) -> timedelta | None:
        """The wait after a failed attempt, counted from 1. None means no retry."""
        if callable(self.backoff):
            if (wait := self.backoff(attempt, error)) is None:
                return None
            seconds = parse_duration(wait).total_seconds()
        else:
            growth = {"exponential": 2 ** min(attempt - 1, 64), "linear": attempt, "constant": 1}
            seconds = self.delay.total_seconds() * growth[self.backoff]
        longest = self.max_delay.total_seconds()
        spread = random.uniform(1 - self.jitter, 1 + self.jitter)
        # Cap before the jitter too. Otherwise all jobs above the cap would get the same delay.
        return timedelta(seconds=min(min(seconds, longest) * spread, longest))


def check_retry(value: object) -> Retry:
    return value if isinstance(value, Retry) else Retry(check_count(value, "retry"))


class Snooze(Exception):
    """Raise it in a handler to run the job again after `delay`, with no attempt used."""

    def __init__(self, delay: Duration) -> None:
        self.delay = parse_duration(delay)
        """How long to wait before the next run."""
        super().__init__(self.delay)


class Abort(Exception):
    """Raise it in a handler to fail the job with no retry."""


def make_final(error: BaseException) -> None:
    """Let this error fail its job with no retry. The mark also arrives from a child process."""
    vars(error)[_FINAL] = True


def judge(error: BaseException, attempt: int, retry: Retry | None) -> Failed | Snoozed:
    """Turn a handler's error into the run's outcome, with the wait before any retry."""
    if isinstance(error, Snooze) and isinstance(getattr(error, "delay", None), timedelta):
        return Snoozed(error.delay)
    failed = Failed.raising(error)
    final = isinstance(error, Abort) or _FINAL in vars(error)
    if retry is None or final or not retry.allows(error, attempt):
        return failed
    try:
        return replace(failed, retry_in=retry.delay_after(attempt, error))
    except BaseException as fault:
        note = f" (The backoff function failed too, so the plain delay applies: {describe(fault)})"
        return replace(failed, error=failed.error + note, retry_in=retry.delay)


def judge_loss(losses: int, lock_lifetime: timedelta) -> Lost:
    """The outcome for a job that lost its lock, after `losses` earlier losses."""
    if losses + 1 >= MAX_LOSSES:
        return Lost(
            f"The job lost its lock {MAX_LOSSES} times, so it probably kills its worker, as by "
            'running out of memory. With run_in="process", a crash fails only the job.'
        )
    if losses == 0:
        return Lost("Its worker died, froze or lost the database.", timedelta(0))
    # Add jitter, so that a poison job does not run beside the same jobs again.
    delay = lock_lifetime / 4 * 2 ** (losses - 1) * random.random()
    return Lost("Its worker died, froze or lost the database again.", delay)


def judge_task_loss(losses: int) -> Lost:
    """The same for a task, which gets more tries: people often kill scripts on purpose."""
    if losses + 1 >= MAX_TASK_LOSSES:
        return Lost(
            f"The task lost its lock {MAX_TASK_LOSSES} times, so it probably kills its script, "
            "as by running out of memory."
        )
    # Any delay moves the task to the end of the list, so the next kill is unlikely to hit it.
    delay = timedelta(microseconds=1 if losses else 0)
    return Lost("Its script died, froze, dropped it or lost the database.", delay)
