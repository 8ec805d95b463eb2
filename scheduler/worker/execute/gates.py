"""Gates: the checks between a job's lock and its start. A gate may keep the job from starting."""

import random
from collections.abc import Awaitable, Callable, Collection
from datetime import timedelta

from scheduler.model.outcome import Interrupted, Outcome, Skipped, Snoozed, Stop
from scheduler.model.retry import POISON_JOB_LOSSES
from scheduler.worker.execute.execution import Execution

Gate = Callable[[Execution], Awaitable[Outcome | None]]
"""Returns None to let the handler start, or the outcome to store instead."""


async def drop_late_ticks(execution: Execution) -> Outcome | None:
    return Skipped() if execution.job.skipped else None


async def obey_edits(execution: Execution) -> Outcome | None:
    """Give back a job that was edited between the write that locked it and the read after that."""
    return Interrupted(Stop.UNSTARTED) if execution.job.edited else None


class Quarantine:
    """A gate that runs only one possible poison job at a time.

    When a job kills its worker, all the jobs beside it lose their locks too. If they ran together
    each time, they would all reach the limit of lost locks, and fail with the poison job.
    """

    def __init__(self, running: Collection[Execution], lock_lifetime: timedelta) -> None:
        self._running = running
        self._wait = lock_lifetime / 4
        self._admitted: Execution | None = None

    async def __call__(self, execution: Execution) -> Outcome | None:
        if execution.job.losses < POISON_JOB_LOSSES:
            return None
        if self._admitted in self._running:
            return Snoozed(self._wait * random.uniform(0.5, 1))
        self._admitted = execution
        return None
