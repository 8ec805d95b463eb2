"""How many more jobs a worker may take, in all and of each name."""

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from scheduler.model.registry import Spec
from scheduler.store import manage
from scheduler.store.store import Store

# Outcomes that may wait to be stored before locking stops. It bounds memory in an outage.
MAX_UNSTORED = 1000


@dataclass(slots=True)
class Room:
    """How many more jobs of a name may start."""

    now: int
    soon: int
    """Once the outcomes in hand are stored."""


class Slots:
    def __init__(self, specs: Mapping[str, Spec], size: int, paused: Container[str]) -> None:
        self._paused = paused
        self._specs = specs
        self._size = size
        self._running: defaultdict[str, int] = defaultdict(int)
        self._locked: defaultdict[str, int] = defaultdict(int)
        self._unstored = 0
        self.running = 0
        self.locked = 0
        """Jobs that are about to run, are running, or whose outcome is not stored yet."""

    @property
    def free(self) -> int:
        return 0 if self._unstored >= MAX_UNSTORED else self._size - self.running

    def rooms(self, names: Iterable[str], stocked: Container[str]) -> dict[str, Room]:
        """For each of these names that has any. Stocked jobs need no further lock."""
        rooms = {}
        for name in names:
            if (spec := self._specs.get(name)) and name not in self._paused:
                soon = min(spec.concurrency, spec.lock_limit) - self._running[name]
                if soon > 0:
                    locks = soon if name in stocked else spec.lock_limit - self._locked[name]
                    rooms[name] = Room(max(min(soon, locks), 0), soon)
        return rooms

    def locks_left(self, name: str) -> int:
        spec = self._specs.get(name)
        return spec.lock_limit - self._locked[name] if spec and name not in self._paused else 0

    def short_of_locks(self, spec: Spec) -> bool:
        held = self._locked[spec.name] - self._running[spec.name]
        return held + spec.concurrency >= spec.lock_limit

    def lock(self, name: str) -> None:
        self._locked[name] += 1
        self.locked += 1

    def start(self, name: str) -> None:
        self._running[name] += 1
        self.running += 1

    def finish(self, name: str, *, started: bool) -> None:
        self._running[name] -= started
        self.running -= started
        self._unstored += 1

    def unlock(self, name: str) -> None:
        self._locked[name] -= 1
        self.locked -= 1
        self._unstored -= 1


class Pauses:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._names: set[str] | None = None
        self._versions = itertools.count(1)
        self._version = 0

    def __contains__(self, name: object) -> bool:
        """Until the first reading, any name may be paused."""
        return self._names is None or name in self._names

    async def refresh(self) -> None:
        self._version = version = next(self._versions)
        names = await manage.paused(self._store)
        if version == self._version or self._names is None:  # Otherwise there is newer word.
            self._names = set(names)

    def set(self, name: str, paused: bool) -> None:
        """Safe from any thread."""
        self._version = next(self._versions)
        if self._names is not None:
            (self._names.add if paused else self._names.discard)(name)
