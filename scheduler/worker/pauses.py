"""Which names are paused, as of the last poll or a call in this process."""

import itertools

from scheduler.store import pauses
from scheduler.store.store import Store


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
        names = await pauses.paused(self._store)
        if version == self._version or self._names is None:  # Otherwise there is newer word.
            self._names = set(names)

    def set(self, name: str, paused: bool) -> None:
        """Safe from any thread."""
        self._version = next(self._versions)
        if self._names is not None:
            (self._names.add if paused else self._names.discard)(name)
