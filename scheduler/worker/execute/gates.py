"""The seam between a job's lock and its start: a gate may send the job back instead."""

import random
from collections.abc import Awaitable, Callable, Collection
from datetime import timedelta

from scheduler.model.outcome import Interrupted, Outcome, Skipped, Snoozed, Stop
from scheduler.model.retry import POISON_JOB_LOSSES
from scheduler.worker.execute.execution import Execution

Gate = Callable[[Execution], Awaitable[Outcome | None]]
"""Returns None to let the run start."""


async def drop_late_ticks(run: Execution) -> Outcome | None:
    return Skipped() if run.job.skipped else None


async def obey_edits(run: Execution) -> Outcome | None:
    """A batch is read after it is locked, so an edit can come between."""
    job = run.job
    edited = job.ending or job.moved_to or job.stop_requested or job.disabled
    return Interrupted(Stop.UNSTARTED) if edited else None


class Quarantine:
    """Runs one job at a time of those that keep losing their locks.

    So only the job that kills the worker goes on to use up its losses, and not its neighbours.
    """

    def __init__(self, running: Collection[Execution], lock_lifetime: timedelta) -> None:
        self._running = running
        self._wait = lock_lifetime / 4
        self._suspect: Execution | None = None

    async def __call__(self, run: Execution) -> Outcome | None:
        if run.job.losses < POISON_JOB_LOSSES:
            return None
        if self._suspect in self._running:
            return Snoozed(self._wait * random.uniform(0.5, 1))
        self._suspect = run
        return None
