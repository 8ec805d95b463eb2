"""How many more jobs a worker may start, in all and of each name."""

from collections import defaultdict
from collections.abc import Iterable

from scheduler.model.batches import MAX_BYTES
from scheduler.worker.fetch.choose import Room
from scheduler.worker.fetch.controls import Controls
from scheduler.worker.fetch.wakeups import Wakeups

MAX_UNSTORED = 1000
"""With this many outcomes not yet stored, a worker locks no more. It bounds memory in an outage."""
_MAX_UNSTORED_BYTES = 4 * MAX_BYTES
MAX_UNSTORED_JOBS = 2 * MAX_UNSTORED
"""The same for bulk handlers, whose calls count as one outcome each.

Locking further ahead of the completer gains nothing, and each lock needs the heartbeat.
"""


class Slots:
    """A running job takes a slot. It counts as locked from its lock until its outcome is stored."""

    def __init__(self, size: int, controls: Controls, wakeups: Wakeups) -> None:
        self._size = size
        self._controls = controls
        self._wakeups = wakeups
        self._running: defaultdict[str, int] = defaultdict(int)
        self._locked: defaultdict[str, int] = defaultdict(int)
        self._unstored = self._unstored_bytes = 0
        self.running = 0
        self.locked = 0
        self.unstored_jobs = 0
        """How many jobs wait for the completer, counting each job of a bulk call."""

    @property
    def free(self) -> int:
        if self._unstored >= MAX_UNSTORED or self._unstored_bytes >= _MAX_UNSTORED_BYTES:
            return 0
        return self._size - self.running

    @property
    def prefetched(self) -> int:
        """How many locked jobs have not started."""
        return self.locked - self.running - self._unstored

    def rooms(self, names: Iterable[str]) -> dict[str, Room]:
        """For each of these names that has any room."""
        rooms = {}
        for name in names:
            if self._controls.may_start(name):
                spec = self._controls.spec(name)
                soon = min(spec.concurrency, spec.lock_limit) - self._running[name]
                if soon > 0 and not (spec.bulk and self.unstored_jobs >= MAX_UNSTORED_JOBS):
                    rooms[name] = Room(min(soon, spec.lock_limit - self._locked[name]), soon)
        return rooms

    def locks_left(self, name: str) -> int:
        lock_limit = self._controls.spec(name).lock_limit
        return lock_limit - self._locked[name] if self._controls.may_start(name) else 0

    def lock(self, name: str) -> None:
        self._locked[name] += 1
        self.locked += 1

    def start(self, name: str) -> None:
        self._running[name] += 1
        self.running += 1

    def finish(self, name: str, size: int, *, started: bool) -> None:
        """`size` is the bytes of the outcome. Pass the same to `unlock`."""
        self._running[name] -= started
        self.running -= started
        self._unstored += 1
        self._unstored_bytes += size
        self._wakeups.wake()

    def unlock(self, name: str, size: int) -> None:
        self._locked[name] -= 1
        self.locked -= 1
        self._unstored -= 1
        self._unstored_bytes -= size
        self._wakeups.wake()
