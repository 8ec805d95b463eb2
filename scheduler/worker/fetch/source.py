"""What the dispatcher needs from a way of choosing jobs."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.model.outcome import Outcome
from scheduler.model.registry import Spec
from scheduler.store.claimer import Claimer
from scheduler.store.fetch import Candidate
from scheduler.store.release import Released
from scheduler.store.store import Store
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.executor import Executor
from scheduler.worker.fetch.choose import Demand, Offer
from scheduler.worker.fetch.controls import Controls
from scheduler.worker.fetch.slots import Slots
from scheduler.worker.fetch.wakeups import Wakeups
from scheduler.worker.loops import Loops

Claimed = list[tuple[Candidate, Execution]]
"""Jobs that are locked and held by the executor. Each must be started or given back."""


class Claim(NamedTuple):
    """One write that locks jobs. It is sent when `locking` is awaited."""

    first: Candidate
    locking: Awaitable[Claimed]


@dataclass(frozen=True, slots=True)
class Parts:
    """The parts of a worker that sources use."""

    store: Store
    claimer: Claimer
    executor: Executor
    controls: Controls
    slots: Slots
    wakeups: Wakeups
    loops: Loops


class Source(ABC):
    """The due jobs of one name.

    In each round the dispatcher calls `invalidate` if there is news of the name, then `peek`, with
    a `refill` whenever the offer is not enough, and at last `claim`. The other methods are for
    sources that need them.
    """

    def __init__(self, spec: Spec, parts: Parts) -> None:
        self.name = spec.name
        self._spec = spec
        self._parts = parts

    @abstractmethod
    def invalidate(self, only: Candidate | None = None) -> None:
        """Forget what was read. `only` is a new job, if it is known to be the only due one."""

    @abstractmethod
    def peek(self) -> Offer:
        """The next jobs that are known. No I/O."""

    @abstractmethod
    def refill(self, demand: Demand) -> Awaitable[None]:
        """Read, so that the next offer has more jobs, or says that there are none."""

    @abstractmethod
    def claim(self, count: int) -> list[Claim]:
        """Lock the first `count` jobs of the offer, by writes that may run at the same time.

        After a refill it is also called with 0, if no job of the offer was chosen.
        """

    @property
    def busy(self) -> bool:
        """Whether it is locking jobs in the background."""
        return False

    @property
    def reserved(self) -> bool:
        """Whether other workers leave its offer alone. They read often, and so see urgent jobs."""
        return False

    async def gate(self, execution: Execution) -> Outcome | None:
        """A last check before one of its jobs starts. An outcome sends the job back."""
        return None

    def released(self, released: Released) -> None:  # noqa: B027
        """The lock on one of its jobs has ended."""

    def has_blocked_jobs(self) -> None:  # noqa: B027
        """A poll has found due jobs of the name that are not `queued`, but blocked behind a key."""

    async def waits_longer_than(self, seconds: float) -> bool:
        """Whether it is certain that none of its due jobs can start in that time."""
        return False

    def stop(self) -> None:  # noqa: B027
        """It is being replaced, or the worker is stopping: give back the jobs not yet started.

        A round that is under way may still use it.
        """

    async def _lock(self, jobs: Sequence[Candidate]) -> Claimed:
        """Lock these jobs in one write. Those that are no longer due are left out."""
        by_id, hold = {job.id: job for job in jobs}, self._parts.executor.hold
        won = await self._parts.claimer.claim(jobs)
        return [(by_id[job.id], hold(job, self._spec)) for job in won]
