"""How many more jobs a worker may start, in all and of each name."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from scheduler.model.batches import MAX_BYTES
from scheduler.model.registry import Spec
from scheduler.store.store import Store
from scheduler.worker.fetch.choose import Room
from scheduler.worker.fetch.wakeups import Wakeups

MAX_UNSTORED = 1000
"""With this many outcomes not yet stored, a worker locks no more. It bounds memory in an outage."""
_MAX_UNSTORED_BYTES = 4 * MAX_BYTES


class Pauses:
    """The names that are paused, as of the last poll or a later call in this process."""

    def __init__(self, store: Store, wakeups: Wakeups) -> None:
        self._store = store
        self._wakeups = wakeups
        self._names: set[str] | None = None
        self._known_at = 0.0

    def __contains__(self, name: object) -> bool:
        """Until the first reading, any name may be paused."""
        return self._names is None or name in self._names

    def update(self, names: Iterable[str], sent_at: float) -> None:
        """Take the answer to a query that was sent then, unless something newer is known."""
        if sent_at > self._known_at or self._names is None:
            self._names, self._known_at = set(names), sent_at

    def set(self, name: str, paused: bool) -> None:
        """Safe from any thread."""
        self._known_at = time.monotonic()
        if self._names is not None:
            (self._names.add if paused else self._names.discard)(name)
        self._wakeups.due_at_threadsafe(name, self._store.clock.now())


class Slots:
    """A running job takes a slot. It counts as locked from its lock until its outcome is stored."""

    def __init__(
        self, specs: Mapping[str, Spec], size: int, pauses: Pauses, wakeups: Wakeups
    ) -> None:
        self._specs = specs
        self._size = size
        self._pauses = pauses
        self._wakeups = wakeups
        self._running: defaultdict[str, int] = defaultdict(int)
        self._locked: defaultdict[str, int] = defaultdict(int)
        self._unstored = self._unstored_bytes = 0
        self.running = 0
        self.locked = 0

    @property
    def free(self) -> int:
        if self._unstored >= MAX_UNSTORED or self._unstored_bytes >= _MAX_UNSTORED_BYTES:
            return 0
        return self._size - self.running

    def rooms(self, names: Iterable[str]) -> dict[str, Room]:
        """For each of these names that has any room."""
        rooms = {}
        for name in names:
            if (spec := self._specs.get(name)) and name not in self._pauses:
                soon = min(spec.concurrency, spec.lock_limit) - self._running[name]
                if soon > 0:
                    rooms[name] = Room(min(soon, spec.lock_limit - self._locked[name]), soon)
        return rooms

    def locks_left(self, name: str) -> int:
        spec = self._specs.get(name)
        return spec.lock_limit - self._locked[name] if spec and name not in self._pauses else 0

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
