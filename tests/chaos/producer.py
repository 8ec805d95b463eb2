"""Adds jobs while the faults go on, and remembers those whose call returned."""

import time
from collections import Counter, deque

from scheduler import SchedulerError
from tests.chaos.workloads import MIX, SCHEDULES


class Producer:
    def __init__(self, app, random, rate):
        self._app = app
        self._random = random
        self._rate = rate
        self._began = time.monotonic()
        self.quota = 0
        """How many jobs may have been accepted by now. It keeps work back for later faults."""
        self.accepted = []
        self._parents = deque(maxlen=3)
        self.errors = Counter()

    def declare(self):
        self._app.sync.pause("paused")
        for key, (name, seconds) in enumerate(SCHEDULES):
            self._app.sync.every(1, name, {"seconds": seconds}, key=f"schedule-{key}")

    def produce(self):
        due = min(self.quota, int((time.monotonic() - self._began) * self._rate))
        count = min(due - len(self.accepted), 1000)
        weights = [workload.weight for workload in MIX.values()]
        for name, size in Counter(self._random.choices(list(MIX), weights, k=count)).items():
            first, *rest = (MIX[name].data(self._random) for _ in range(size))
            after = list(self._parents) if name == "child" else None
            try:
                self.accepted.append(self._app.sync.now(name, first, after=after).id)
                self.accepted += self._app.sync.push(name, rest, after=after)
                if name in ("on_loop", "keyed", "child"):
                    self._parents.append(self.accepted[-1])
            except SchedulerError as error:
                # These jobs may exist or not. Those that do are checked like any other.
                self.errors[type(error).__name__] += 1
