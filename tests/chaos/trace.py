"""What happened, recorded outside the scheduler. Times are on the machine's monotonic clock."""

import json
import os
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

DATABASE = "chaos"
LOCK_LIFETIME = 5.0
STALL = LOCK_LIFETIME / 2
"""A process or database that is silent this long has suffered a fault, planned or not."""
STANDSTILL = 2 * LOCK_LIFETIME
"""Work that waits this long while the server answers is stuck, not slow."""
FREEZES = ("SIGSTOP", "unplanned stall")
SLOWNESS = ("latency", "narrow links", "slow writes")
SLOW_FLAG = "slow"
"""While a file of this name exists, transfers are put off. chaos.md says why."""


@cache
def _file(pid):
    return os.open(f"{pid}.trace", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def has_trace():
    return os.path.exists(f"{os.getpid()}.trace")


def mark(what, **facts):
    """One unbuffered write, so that a line survives SIGKILL."""
    line = json.dumps({"what": what, "at": time.monotonic(), **facts})
    os.write(_file(os.getpid()), f"{line}\n".encode())


class Call(NamedTuple):
    """An event of a workflow's step or wait."""

    event: str
    """`reached`, `began` (a step's function), `got` (its value) or `suspended`."""
    name: str
    at: float
    value: object = None
    """What the handler got, or when the wait ends at the latest."""


@dataclass(slots=True)
class Run:
    nonce: str
    job: str
    name: str
    pid: int
    """Its worker's."""
    locked: float
    start: float
    attempt: int = 1
    tick: str = ""
    """The time that the run stands for, if its job has several passes."""
    data: dict = field(default_factory=dict)
    end: float | None = None
    how: str | None = None
    """`returned`, `raised`, `snoozed`, `suspended`, `halted` or `stopped`. None if it died."""
    stored: float | None = None
    """When its worker announced that the outcome was written."""
    child: int | None = None
    """The worker's child process that made the run, if any."""
    calls: list = field(default_factory=list, repr=False)

    @property
    def place(self):
        """A time by which runs sort in the order of their locks.

        `locked` is when the lock was sent, and a whole other run may end before it arrives. A run
        whose outcome was stored held its lock at its start. Any other may have lost it by then.
        """
        return self.start if self.stored else self.locked

    @property
    def wait(self):
        """The call that suspended the run, if any."""
        return self.calls[-1] if self.how == "suspended" else None


class Sent(NamedTuple):
    """A signal, from its first sending until a call returned."""

    job: str
    number: int
    begin: float
    end: float


class Edited(NamedTuple):
    """The last replacement of a job whose call returned, and whether an update then changed it."""

    job: str
    version: int
    updated: bool


class Accepted(NamedTuple):
    """A job whose scheduling call returned."""

    id: str
    name: str
    due: float


@dataclass(slots=True)
class Fault:
    kind: str
    begin: float
    end: float
    pid: int | None = None
    """The process that it hit, which runs handlers. None for the database."""

    def during(self, begin, end):
        return self.begin <= end and begin <= self.end


class Trace:
    """Follows the files that workers write."""

    def __init__(self, folder):
        self._folder = folder
        self._offsets = defaultdict(int)
        self.runs = {}
        self.open = {}
        self.last_seen = {}
        self.parents = {}
        self.children = set()
        """The processes that run handlers for a worker, with `run_in="process"`."""
        self.calls = []
        self.stalls = []
        self._stored = {}

    def read(self):
        for path in self._folder.glob("*.trace"):
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                *lines, _unfinished = file.read().split(b"\n")
            for line in lines:
                self._offsets[path] += len(line) + 1
                self._take(int(path.stem), **json.loads(line))

    def _take(self, pid, what, at, **facts):
        seen = self.last_seen.get(pid, at)
        if at - seen > STALL:
            self.stalls.append(Fault("unplanned stall", seen, at, pid))
        self.last_seen[pid] = max(at, seen)
        if what == "up":
            self.parents[pid] = facts["parent"]
            if facts["child"]:
                self.children.add(pid)
        elif what == "start":
            # A child's file may be read after its worker's, which says when an outcome is stored.
            run = Run(pid=pid, start=at, stored=self._stored.pop(facts["nonce"], None), **facts)
            if pid in self.children:
                run.pid, run.child = self.parents[pid], pid
            self.runs[run.nonce] = self.open[run.nonce] = run
        elif what == "end":
            run = self.open.pop(facts["nonce"])
            run.end, run.how = at, facts["how"]
        elif what == "call":
            run, call = self.runs[facts.pop("nonce")], Call(at=at, **facts)
            run.calls.append(call)
            self.calls.append((run.job, call))
        elif what == "stored" and facts["nonce"] in self.runs:
            self.runs[facts["nonce"]].stored = at
        elif what == "stored":
            self._stored[facts["nonce"]] = at


@dataclass
class History:
    """All that the checks judge."""

    runs: list
    jobs: dict
    """The final snapshot of each job, by id."""
    accepted: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    last_seen: dict = field(default_factory=dict)
    exits: dict = field(default_factory=dict)
    """The processes that ended, with the command's exit code, or None if the command went on."""
    released: set = field(default_factory=set)
    """The processes whose known faults are excused, because they run the released code."""
    writes: list = field(default_factory=list)
    """When each write of the probe that succeeded was sent, and when it was answered."""
    calm: float = 0.0
    """When the last fault was over."""
    edited: list = field(default_factory=list)
    signals: list = field(default_factory=list)
    steps: dict = field(default_factory=dict)
    """The finished records of each order, by its id and their names."""
    accounts: list = field(default_factory=list)

    def grouped(self, key):
        """Runs that share `key(run)`, in the order of their locks."""
        groups = defaultdict(list)
        for run in sorted(self.runs, key=lambda run: run.place):
            groups[key(run)].append(run)
        return groups

    @cached_property
    def by_job(self):
        return self.grouped(lambda run: run.job)

    @cached_property
    def by_tick(self):
        """A one-off job has one tick."""
        return self.grouped(lambda run: (run.job, run.tick))

    @cached_property
    def parcels(self):
        """The jobs that each order has added, by its id."""
        parcels = defaultdict(list)
        for job in self.jobs.values():
            if job.name == "parcel":
                parcels[job.data["order"]].append(job)
        return parcels

    def ended(self, job):
        """When the job's last run returned, or None if it did not."""
        runs = self.by_job.get(job)
        return runs[-1].end if runs and runs[-1].how == "returned" else None

    def frozen(self, run):
        return any(
            fault.kind in FREEZES
            and fault.pid == run.pid
            and fault.during(run.locked, self.end_of(run))
            for fault in self.faults
        )

    def end_of(self, run):
        """The last moment at which the run is known to have been alive."""
        return self.last_seen[run.child or run.pid] if run.end is None else run.end
