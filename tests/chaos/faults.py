"""The faults. Each returns once it is over, with whom it hit and when."""

import os
import signal
import time
from contextlib import suppress

from pymongo.errors import PyMongoError

from tests.chaos.threads import wait_for
from tests.chaos.trace import LOCK_LIFETIME, STANDSTILL, Fault
from tests.chaos.workloads import READY

_WRITES = ["findAndModify", "update", "insert", "delete"]
# IngressRequestRateLimitExceeded, TemporarilyUnavailable, NetworkInterfaceExceededTimeLimit and
# Interrupted.
_OVERLOAD_CODES = (462, 365, 202, 11601)


class Saboteur:
    def __init__(self, cluster, fleet, producer, trace, random):
        self._cluster = cluster
        self._fleet = fleet
        self._producer = producer
        self._trace = trace
        self._random = random
        self.lost_replies = 0

    def inflict(self, kind):
        begin, pid = KINDS[kind](self)
        if pid is None:
            self._cluster.wait_for_writes()
        return Fault(kind, begin, time.monotonic(), pid)

    def kill_worker(self):
        pid, begin = self._busy_worker(), time.monotonic()
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not _exists(pid), "a worker to die")
        return begin, pid

    def terminate_worker(self):
        """An orchestrator knows only the command, so the command gets this signal."""
        pid, begin = self._busy_worker(), time.monotonic()
        command = self._fleet.command_of(pid)
        command.terminate()
        wait_for(lambda: command.returncode is not None, "a worker to exit")
        return begin, pid

    def freeze_worker(self):
        pid, begin = self._busy_worker(), time.monotonic()
        os.kill(pid, signal.SIGSTOP)
        try:
            # Long enough for the locks to expire, and for others to take the jobs.
            time.sleep(LOCK_LIFETIME + self._random.uniform(1.5, 2.5))
        finally:
            os.kill(pid, signal.SIGCONT)
        return begin, pid

    def hang_thread(self):
        job = self._producer.add("hanging", {})

        def retried():
            self._trace.read()
            runs = [run for run in self._trace.runs.values() if run.job == job]
            return any(run.attempt > 1 for run in runs) and min(runs, key=lambda run: run.start)

        hung = wait_for(retried, "a hung job to be freed")
        return hung.start, hung.pid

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
            "failCommands": ["findAndModify", "update", "insert", "commitTransaction"],
            "writeConcernError": {"code": 64, "errmsg": "The reply was lost"},
        }
        return self._lose_replies("failCommand", data)

    def drop_replies(self):
        """The server applies a retryable write, and closes the connection with no answer."""
        return self._lose_replies("onPrimaryTransactionalWrite", {"closeConnection": True})

    def _lose_replies(self, point, data):
        primary, begin = self._cluster.primary(), time.monotonic()
        self.lost_replies += self._fail_some(primary, point, data, seconds=1)
        return begin, None

    def block_writes(self):
        self._busy_worker()
        primary, begin = self._cluster.primary(), time.monotonic()
        self._cluster.command(primary, {"setUserWriteBlockMode": 1, "global": True})
        # Short enough that the locks outlast it, so every outcome can still be stored.
        time.sleep(self._random.uniform(1.5, 2))
        self._cluster.command(
            self._cluster.primary(), {"setUserWriteBlockMode": 1, "global": False}
        )
        return begin, None

    def fail_operations(self):
        """The command succeeds, and its reply has an error for some of its operations."""
        primary, begin = self._cluster.primary(), time.monotonic()
        self._fail_some(primary, "failAllUpdates", {}, seconds=1)
        return begin, None

    def overload(self):
        primary, begin = self._cluster.primary(), time.monotonic()
        commands = [*_WRITES, "find", "aggregate", "distinct", "getMore", "createIndexes"]
        for code in _OVERLOAD_CODES:
            data = {"failCommands": commands, "errorCode": code}
            self._fail_some(primary, "failCommand", data, seconds=0.25)
        return begin, None

    def slow_writes(self):
        primary, begin = self._cluster.primary(), time.monotonic()
        data = {"failCommands": _WRITES, "blockConnection": True, "blockTimeMS": 550}
        self._configure(primary, "failCommand", "alwaysOn", data=data)
        self._wait_for_work()
        self._configure(primary, "failCommand", "off")
        return begin, None

    def add_latency(self):
        return self._change_links(round_trip=self._random.uniform(0.05, 0.15))

    def narrow_links(self):
        # They come due once the links are narrow, and together need 1.5 s to pass.
        for _ in range(3):
            self._producer.add("large", {"padding": "x" * 1_000_000}, delay=0.5)
        return self._change_links(bytes_per_second=2_000_000)

    def _change_links(self, **how):
        begin = time.monotonic()
        self._cluster.set_links(**how)
        self._wait_for_work()
        self._cluster.set_links()
        return begin, None

    def _wait_for_work(self):
        """Keep a slow server slow until work is seen to go on, or has clearly stood still."""
        begin = time.monotonic()
        time.sleep(2)
        accepted = list(self._producer.accepted)
        while time.monotonic() < begin + STANDSTILL + 4:
            self._trace.read()
            runs = self._trace.runs.values()
            # A workflow is at work once it has recorded a step.
            worked = [r for r in runs if r.stored or any(c.event == "got" for c in r.calls)]
            done = {run.job for run in worked} | {run.job for run in runs if run.start < begin}
            waiting = {job.name for job in accepted if job.id not in done} & READY
            moving = {run.name for run in worked if run.locked > begin}
            if moving and waiting <= moving:
                return
            time.sleep(0.25)

    def _fail_some(self, primary, point, data, seconds):
        """Fail 40% of the operations for `seconds`, and until one has failed. Return how many."""

        def fail():
            before = self._configure(primary, point, {"activationProbability": 0.4}, data=data)
            time.sleep(seconds)
            return self._configure(primary, point, "off") - before

        return wait_for(fail, f"{point} to hit an operation")

    def _configure(self, member, point, mode, **more):
        """Return how often the fail point has hit so far."""
        return self._cluster.command(member, "configureFailPoint", point, mode=mode, **more)[
            "count"
        ]

    def _busy_worker(self):
        """A process that has just begun a long run, so that the fault has something to break."""
        share = self._random.random()

        def busy():
            self._trace.read()
            soon = time.monotonic() + 0.5
            runs = self._trace.open.values()
            pids = {run.pid for run in runs if run.start + run.data.get("seconds", 0) > soon}
            return sorted(filter(_exists, pids))

        pids = wait_for(busy, "a worker to start a long run")
        return pids[int(share * len(pids))]


def _exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


KINDS = {
    "SIGKILL": Saboteur.kill_worker,
    "SIGSTOP": Saboteur.freeze_worker,
    "SIGTERM": Saboteur.terminate_worker,
    "step-down": Saboteur.step_down,
    "primary killed": Saboteur.kill_primary,
    "failed replies": Saboteur.fail_replies,
    "dropped replies": Saboteur.drop_replies,
    "latency": Saboteur.add_latency,
    "narrow links": Saboteur.narrow_links,
    "slow writes": Saboteur.slow_writes,
    "write block": Saboteur.block_writes,
    "failed operations": Saboteur.fail_operations,
    "overload": Saboteur.overload,
    "hung thread": Saboteur.hang_thread,
}


def plan(random, count, kinds):
    """Shuffled rounds of the kinds."""
    planned = []
    while len(planned) < count:
        planned += random.sample(kinds, len(kinds))
    return planned[:count]
