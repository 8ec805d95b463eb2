"""How many more jobs a worker may take, in all and of each name."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping

from scheduler.registry import Spec

# Outcomes that may wait to be stored before locking stops. It bounds memory in an outage.
MAX_UNSTORED = 500


class Slots:
    def __init__(self, specs: Mapping[str, Spec], size: int, paused: Container[str]) -> None:
        self._paused = paused
        self._specs = specs
        self._size = size
        self._running: Counter[str] = Counter()
        self._locked: Counter[str] = Counter()
        self.running = 0
        self.locked = 0
        """Jobs that are running, or whose outcome is not stored yet."""

    @property
    def free(self) -> int:
        return 0 if self.locked - self.running >= MAX_UNSTORED else self._size - self.running

    def rooms(self, names: Iterable[str]) -> dict[str, int]:
        """The room of each of these names that has any."""
        rooms = {}
        for name in names:
            if (spec := self._specs.get(name)) and name not in self._paused:
                # By default, one round of jobs may start while the last one's outcomes are stored.
                locks = spec.lock_limit or 2 * spec.concurrency
                room = min(spec.concurrency - self._running[name], locks - self._locked[name])
                if room > 0:
                    rooms[name] = room
        return rooms

    def take(self, name: str) -> None:
        self._running[name] += 1
        self._locked[name] += 1
        self.running += 1
        self.locked += 1

    def finish(self, name: str) -> None:
        self._running[name] -= 1
        self.running -= 1

    def unlock(self, name: str) -> None:
        self._locked[name] -= 1
        self.locked -= 1
