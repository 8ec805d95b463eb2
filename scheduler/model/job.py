"""What users see of a job: an immutable snapshot."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from scheduler.model.codec import to_json


class State(StrEnum):
    """The state of a job. Each member equals its name in lower case, such as "queued"."""

    WAITING = "waiting"
    """It waits for its parents, behind a limit's key, or in a wait of its workflow."""
    QUEUED = "queued"
    """It starts when it is due and a worker has room."""
    RUNNING = "running"
    """A worker has locked it."""
    SUCCEEDED = "succeeded"
    """Its handler returned, or its schedule has reached `end` or `times`."""
    FAILED = "failed"
    """It has no attempt left, or a parent did not succeed."""
    CANCELLED = "cancelled"
    """It was ended by `cancel` or `expires`, or has `run_if="failed"` and no parent failed."""

    @property
    def ended(self) -> bool:
        """Whether the job has succeeded, failed or been cancelled."""
        return self not in UNFINISHED


UNFINISHED = (State.WAITING, State.QUEUED, State.RUNNING)
EXPIRED = "It expired: no worker started it in time."
"""The `error` of a job that `expires` has cancelled."""


@dataclass(frozen=True, slots=True)
class Run:
    """The record of one past run of a job."""

    outcome: str
    """`succeeded`, `failed`, `snoozed`, `suspended`, `interrupted` or `lost`."""
    attempt: int
    """The number of the attempt, from 1."""
    worker: str | None
    """The id of the worker that ran it."""
    scheduled_at: datetime | None
    """The time that the run stands for. For a schedule, that is the tick."""
    started_at: datetime | None
    """When it started."""
    finished_at: datetime | None
    """When it ended."""
    error: str | None
    """Its error, in up to 2,000 characters."""
    traceback: str | None
    """The error's traceback, in up to 10,000 characters."""
    logs: tuple[str, ...]
    """The last 100 lines that the handler passed to `current_job().log`."""
    error_class: str | None = None
    """The full path of the exception's class, such as `builtins.ValueError`."""
    result: Any = field(default=None, hash=False)
    """What it returned, in its stored form. Only `app.runs` gives it. If it was over 16 kB, it is
    None and `error` says so."""
    key: str | None = None
    """The key of its schedule. Only `app.runs` gives it."""

    @property
    def duration(self) -> timedelta | None:
        """How long it ran."""
        return self.finished_at - self.started_at if self.started_at and self.finished_at else None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields and `duration`, in seconds, as values that `json.dumps` accepts."""
        seconds = None if self.duration is None else self.duration.total_seconds()
        fields = asdict(self) | {"duration": seconds}
        return {name: to_json(value) for name, value in fields.items()}


StepKind = Literal["step", "transaction", "sleep", "signal", "join"]


@dataclass(frozen=True, slots=True)
class Step:
    """The record of a step or a wait of a workflow."""

    name: str
    """Its name. For `wait_for`, that is the signal's."""
    kind: StepKind
    """Which call made it. `signal` is `wait_for`."""
    result: Any
    """Its value, in its stored form. For `join`, the ids of the jobs by their states."""
    error: str | None
    """The error that the handler has caught, or that of a step's last attempt."""
    started_at: datetime
    """When it was first reached."""
    finished_at: datetime | None
    """When it ended. None for a wait that is not over, or a step with another attempt to come."""


@dataclass(frozen=True, slots=True)
class Wait:
    """What a workflow waits for."""

    kind: Literal["sleep", "signal", "join", "retry"]
    """`retry` is the next attempt of a step."""
    name: str
    """The name of the signal, the sleep, the join or the step."""
    until: datetime | None = None
    """When it ends at the latest."""
    jobs: tuple[str, ...] = ()
    """For a join, the ids of the jobs that had not ended when the wait began."""
    key: str = field(default="", repr=False)
    """Identifies its record."""

    def describe(self, *, with_time: bool = True) -> str:
        """What it waits for, in words such as `the signal 'approved', until ...`."""
        what = {
            "sleep": "the end of a sleep" if self.name == "sleep" else f"the end of {self.name!r}",
            "signal": f"the signal {self.name!r}",
            "join": f"the end of the jobs in {self.name!r}",
            "retry": f"the next attempt of the step {self.name!r}",
        }[self.kind]
        if with_time and self.until:
            return f"{what}, until {self.until.isoformat(timespec='seconds')}"
        return what


@dataclass(frozen=True, kw_only=True)
class Job:
    """A snapshot of a job as it was when it was read. It does not change afterwards."""

    id: str
    """24 hexadecimal digits."""
    name: str
    """The name of its definition."""
    state: State
    """Whether it waits, runs or has ended."""
    key: str | None = None
    """Its `key`, or its `unique` or debounce key."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """The handler's arguments, in their stored form."""
    meta: Mapping[str, Any] = field(default_factory=dict)
    """The context that was passed as `meta`."""
    priority: int = 0
    """From -100 to 100. Among due jobs, the highest starts first."""
    disabled: bool = False
    """Whether `disable` keeps it from starting."""
    created_at: datetime | None = None
    """When it was added."""
    next_run_at: datetime | None = None
    """When it is due."""
    started_at: datetime | None = None
    """When the current or last run began. For a current run, that is when the job was locked."""
    finished_at: datetime | None = None
    """When it last ended."""
    every: str | None = None
    """Its schedule, or None for a one-off job."""
    timezone: str | None = None
    """The zone of its schedule."""
    in_code: bool = False
    """Whether it is a schedule that a definition declares with `every=`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Its own `retry`, `timeout` and `expires`, and a schedule's options, as far as they are set.
    Durations are in seconds. `update` takes these values back."""
    parents: tuple[str, ...] = ()
    """The ids in its `after`."""
    awaits: str | None = None
    """The id of a parent that it waits for now, or of the parent that made it fail."""
    has_children: bool = False
    """Whether another job has waited for it."""
    wait: Wait | None = None
    """What its workflow waits for, while it is `waiting` for that."""
    attempt: int = 0
    """The number of the attempt that is running, or else how many were used."""
    worker: str | None = None
    """The id of the worker that is running it."""
    stopping: bool = False
    """Whether the run was asked to stop, as by a cancel or its timeout, and has not yet."""
    progress: float | None = None
    """The percentage that the handler last reported. While it waits for its parents or in a
    `join`, the percentage of those jobs that have ended."""
    progress_message: str | None = None
    """The message that came with `progress`."""
    logs: tuple[str, ...] = ()
    """The lines of the run in progress; those of past runs are in `runs`."""
    result: Any = None
    """What the latest run returned, in its stored form."""
    error: str | None = None
    """Why the latest run failed, that the job expired, or why a success has no result."""
    runs: tuple[Run, ...] = ()
    """The latest 10 runs, oldest first."""
    created: bool = field(default=False, compare=False)
    """Whether the call that returned this snapshot added the job."""
    every_in_words: str | None = None
    """Its schedule in plain English, with its zone, bounds and skipped days. It is for people to
    read: the wording may change."""

    def __hash__(self) -> int:
        return hash(self.id)

    def to_dict(self) -> dict[str, Any]:
        """Return the snapshot as values that `json.dumps` accepts."""
        fields = asdict(self)
        if self.wait:
            del fields["wait"]["key"]
        fields["runs"] = [run.to_dict() for run in self.runs]
        return {name: to_json(value) for name, value in fields.items()}


class Page(NamedTuple):
    """One page of jobs, from `app.page`."""

    jobs: list[Job]
    """The jobs. A page of a search may be short or empty and still not be the last."""
    next_id: str | None
    """The `after_id` of the next page, or None at the end."""
