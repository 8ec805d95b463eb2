"""Gives the jobs that a step adds the same ids each time, so that they are added once."""

import hashlib
from contextvars import ContextVar

from bson import ObjectId

from scheduler.model.locked_job import LockedJob
from scheduler.model.workflow.records import Key


class StepIds:
    """The ids of the jobs that one step adds. They are the same each time that it is made."""

    def __init__(self, job: LockedJob, key: Key) -> None:
        self.job = job
        self.key = key
        self._counts: dict[str, int] = {}

    def take(self, name: str, count: int) -> list[ObjectId]:
        """The next ids for jobs of this name, in rising order."""
        job, first = self.job, self._counts.get(name, 0)
        self._counts[name] = first + count
        seed = f"{job.id} {job.scheduled_at.timestamp()} {self.key}\0{name}"
        # The top bit stays clear, so that counting up cannot reach the seconds.
        start = int.from_bytes(hashlib.blake2b(seed.encode(), digest_size=8).digest()) >> 1
        start |= int(job.scheduled_at.timestamp()) % 2**32 << 64
        return [ObjectId((start + n).to_bytes(12)) for n in range(first, first + count)]


current_step: ContextVar[StepIds | None] = ContextVar("scheduler_step", default=None)
