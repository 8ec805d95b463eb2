"""The faults. Each returns once it is over, with whom it hit and when."""

import signal
import time
from contextlib import suppress

from pymongo.errors import PyMongoError

from tests.chaos.threads import wait_for
from tests.chaos.trace import LOCK_LIFETIME, Fault


class Saboteur:
    def __init__(self, cluster, fleet, trace, random):
        self._cluster = cluster
        self._fleet = fleet
        self._trace = trace
        self._random = random
        self.lost_replies = 0

    def inflict(self, kind):
        begin, pid = KINDS[kind](self)
        if pid is None:
            self._cluster.wait_for_writes()
        return Fault(kind, begin, time.monotonic(), pid)

    def kill_worker(self):
        return self._end_worker(signal.SIGKILL)

    def terminate_worker(self):
        return self._end_worker(signal.SIGTERM)

    def freeze_worker(self):
        worker, begin = self._busy_worker(), time.monotonic()
        worker.send_signal(signal.SIGSTOP)
        # Long enough for the locks to expire, and for others to take the jobs.
        time.sleep(LOCK_LIFETIME + self._random.uniform(1.5, 2.5))
        worker.send_signal(signal.SIGCONT)
        return begin, worker.pid

    def step_down(self):
        begin = time.monotonic()

        def stepped_down():
            nonlocal begin
            primary, begin = self._cluster.primary(), time.monotonic()
            with suppress(PyMongoError):  # No secondary has caught up yet.
                return self._cluster.command(
                    primary, "replSetStepDown", 3, secondaryCatchUpPeriodSecs=2
                )

        wait_for(stepped_down, "the primary to step down")
        return begin, None

    def kill_primary(self):
        primary, begin = self._cluster.primary(), time.monotonic()
        primary.kill()
        self._cluster.wait_for_writes()
        primary.start()
        return begin, None

    def fail_replies(self):
        """The server applies a write, and then answers that it may not have."""
        data = {
            "failCommands": ["findAndModify", "update", "insert"],
            "namespace": "chaos.jobs",
            "writeConcernError": {"code": 64, "errmsg": "The reply was lost"},
        }
        return self._lose_replies("failCommand", data)

    def drop_replies(self):
        """The server applies a retryable write, and closes the connection with no answer."""
        return self._lose_replies("onPrimaryTransactionalWrite", {"closeConnection": True})

    def _lose_replies(self, point, data):
        primary, begin = self._cluster.primary(), time.monotonic()

        def configure(mode):
            reply = self._cluster.command(
                primary, "configureFailPoint", point, mode=mode, data=data
            )
            return reply["count"]

        def lose_some():
            before = configure({"activationProbability": 0.4})
            time.sleep(1)
            return configure("off") - before

        self.lost_replies += wait_for(lose_some, "a reply to be lost")
        return begin, None

    def _end_worker(self, number):
        worker, begin = self._busy_worker(), time.monotonic()
        worker.send_signal(number)
        wait_for(lambda: worker.pid in self._fleet.exits, "a worker to exit")
        return begin, worker.pid

    def _busy_worker(self):
        """A worker that has just begun a long run, so that the fault has something to break."""
        share = self._random.random()

        def busy():
            self._trace.read()
            soon = time.monotonic() + 0.5
            runs = self._trace.open.values()
            pids = {run.pid for run in runs if run.start + run.data.get("seconds", 0) > soon}
            return [worker for worker in self._fleet.workers if worker.pid in pids]

        workers = wait_for(busy, "a worker to start a long run")
        return workers[int(share * len(workers))]


KINDS = {
    "SIGKILL": Saboteur.kill_worker,
    "SIGSTOP": Saboteur.freeze_worker,
    "SIGTERM": Saboteur.terminate_worker,
    "step-down": Saboteur.step_down,
    "primary killed": Saboteur.kill_primary,
    "failed replies": Saboteur.fail_replies,
    "dropped replies": Saboteur.drop_replies,
}


def plan(random, count):
    """Shuffled rounds of every kind."""
    kinds = []
    while len(kinds) < count:
        kinds += random.sample(list(KINDS), len(KINDS))
    return kinds[:count]
