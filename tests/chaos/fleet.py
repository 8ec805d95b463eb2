"""Worker processes, each started again when it exits, as a supervisor would."""

import os
from contextlib import contextmanager
from pathlib import Path

from tests.chaos.threads import repeating
from tests.chaos.trace import LOCK_LIFETIME
from tests.support.processes import Deployment

ROOT = Path(__file__).parents[2]
DATABASE = "chaos"


class Fleet:
    def __init__(self, deployment, size):
        self._deployment = deployment
        self.workers = [self._start() for _ in range(size)]
        self.exits = {}

    def _start(self):
        return self._deployment.worker(
            app="tests.chaos.workloads:app",
            lock_lifetime=LOCK_LIFETIME,
            shutdown_timeout=0.3,
            process_every=0.2,
            log_level="WARNING",
        )

    def supervise(self):
        for place, worker in enumerate(self.workers):
            if worker.poll() is not None:
                self.exits[worker.pid] = worker.returncode
                self.workers[place] = self._start()


@contextmanager
def fleet(folder, url, size):
    # Workers import their app from their own directory.
    os.symlink(ROOT / "tests", folder / "tests")
    made = Fleet(Deployment(folder, url, DATABASE), size)
    try:
        with repeating(made.supervise, 0.05):
            yield made
    finally:
        for worker in made.workers:
            worker.kill()
            worker.wait()
