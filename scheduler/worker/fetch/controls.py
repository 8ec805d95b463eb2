"""What operators have told a worker: pauses, and limits in place of the code's."""

import time
from collections.abc import Iterable, Mapping

from scheduler.logs import log
from scheduler.model.overrides import Override, overridden
from scheduler.model.registry import Spec
from scheduler.store.poll import Poll
from scheduler.store.store import Store
from scheduler.worker.fetch.wakeups import Wakeups


class Controls:
    """As of the last poll. Until the first poll no job may start, since it may be held back."""

    def __init__(
        self, store: Store, specs: Mapping[str, Spec], defined: Mapping[str, Spec], wakeups: Wakeups
    ) -> None:
        """`specs` are the definitions that the worker runs just now, out of all `defined`."""
        self._store = store
        self._specs = specs
        self._defined = defined
        self._wakeups = wakeups
        self._overrides: Mapping[str, Override] = {}
        self._in_force: dict[str, Spec] = {}
        self._polled_at = self._names_known_at = 0.0
        self.paused_names: set[str] = set()
        self.worker_paused = False

    def may_start(self, name: str) -> bool:
        held_back = not self._polled_at or self.worker_paused or name in self.paused_names
        return name in self._specs and not held_back

    def spec(self, name: str) -> Spec:
        """The name's definition, with the limits that are in force."""
        if not (override := self._overrides.get(name)):
            return self._defined[name]
        if name not in self._in_force:
            self._in_force[name] = overridden(self._defined[name], override)
        return self._in_force[name]

    def polled(self, found: Poll, sent_at: float) -> set[str]:
        """Take a poll that was sent then. Return the names whose sources are now out of date."""
        if sent_at < self._polled_at:  # A later poll has overtaken it.
            return set()
        self.read_paused_names(found.paused, sent_at)
        outdated = self._set_overrides(found.overrides)
        if found.worker_paused != self.worker_paused:
            log.info("The worker is %s", "paused" if found.worker_paused else "resumed")
            outdated.update(self._defined)  # So that no source keeps prefetched jobs.
        self._polled_at, self.worker_paused = sent_at, found.worker_paused
        return outdated

    def read_paused_names(self, names: Iterable[str], sent_at: float) -> None:
        """Take the answer to a query that was sent then, unless something newer is known."""
        if sent_at > self._names_known_at:
            self.paused_names, self._names_known_at = set(names), sent_at
        elif not self._polled_at:
            self.paused_names.update(names)

    def set_paused(self, name: str, paused: bool) -> None:
        """A call in this process has paused or resumed a name. Safe from any thread."""
        self._names_known_at = time.monotonic()
        (self.paused_names.add if paused else self.paused_names.discard)(name)
        self._wakeups.due_at_threadsafe(name, self._store.clock.now())

    def _set_overrides(self, overrides: Mapping[str, Override]) -> set[str]:
        changed = {name for name, _ in self._overrides.items() ^ overrides.items()}
        self._overrides = overrides
        for name in changed:
            self._in_force.pop(name, None)
            if name in self._specs:
                log.info('The override of "%s" is now: %s', name, overrides.get(name, "none"))
        return changed
