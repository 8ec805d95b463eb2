"""Adds jobs while the faults go on, and remembers those whose call returned."""

import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

from scheduler import SchedulerError
from tests.chaos.trace import Accepted
from tests.chaos.workloads import MIX, SCHEDULES


class Producer:
    def __init__(self, app, random, rate, names):
        self._app = app
        self._random = random
        self._rate = rate
        self._names = names
        self._allowed = (0, 0, time.monotonic())
        self.produced = 0
        self.accepted = []
        self._parents = deque(maxlen=3)
        self.errors = Counter()

    def declare(self):
        self._app.sync.pause("paused")
        for key, (name, seconds) in enumerate(SCHEDULES):
            self._app.sync.every(1, name, {"seconds": seconds}, key=f"schedule-{key}")

    def allow(self, total):
        """Go on at the rate, up to `total` jobs. The limit keeps work back for later faults."""
        self._allowed = (self._allowed[1], total, time.monotonic())

    def add(self, name, data, delay=0):
        """Add a job that a fault needs, beside those of the mix."""
        job = self._app.sync.schedule(f"in {delay} seconds", name, data)
        self.accepted.append(Accepted(job.id, name, time.monotonic() + delay))
        return job.id

    def produce(self):
        before, total, since = self._allowed
        due = min(total, before + int((time.monotonic() - since) * self._rate))
        weights = [MIX[name].weight for name in self._names]
        count = min(due - self.produced, 1000)
        sizes = Counter(self._random.choices(self._names, weights, k=count))
        batches = [[MIX[name].data(self._random) for _ in range(n)] for name, n in sizes.items()]
        # Side by side, so that a slow server still gets jobs of every name.
        with ThreadPoolExecutor(len(MIX)) as pool:
            self.produced += sum(pool.map(self._push, sizes, batches))

    def _push(self, name, batch):
        ids, after = [], list(self._parents.copy()) if name == "child" else None
        try:
            ids.append(self._app.sync.now(name, batch[0], after=after).id)
            ids += self._app.sync.push(name, batch[1:], after=after)
            if name in ("on_loop", "keyed", "child"):
                self._parents.append(ids[-1])
        except SchedulerError as error:
            # These jobs may exist or not. Those that do are checked like any other.
            self.errors[type(error).__name__] += 1
        self.accepted.extend([Accepted(one, name, time.monotonic()) for one in ids])
        return len(ids)
