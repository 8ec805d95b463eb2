"""The API's requests and replies, as the OpenAPI document describes them.

A request model checks only the shape, because the library checks the values. A reply's values come
from the library's `to_dict()` methods.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from scheduler.client.query import MAX_PAGE
from scheduler.model.job import State, StepKind
from scheduler.model.options import RunIf
from scheduler.model.timeline import StepStatus
from scheduler.web import search

MAX_ITEMS = 10_000
Duration = str | float
Data = dict[str, Any]


def _split_states(given: object) -> object:
    """As on the command line: one state, or several with commas between them."""
    words = [given] if isinstance(given, str) else given
    if isinstance(words, list) and all(isinstance(word, str) for word in words):
        return [state for word in words for state in word.split(",")]
    return given


# With None outside `Annotated`, older FastAPI keeps only the last of a repeated query parameter.
States = Annotated[
    list[Annotated[State, Field(strict=False)]] | None, BeforeValidator(_split_states)
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class RetryPolicy(Body):
    attempts: int
    """The first run included."""
    backoff: Literal["exponential", "linear", "constant"] = "exponential"
    delay: Duration = "5 seconds"
    max_delay: Duration | None = None
    jitter: float = 0.1


class Debouncing(Body):
    """Calls in quick succession become one run with the latest data."""

    key: str
    wait: Duration
    max_wait: Duration | None = None
    leading: bool = False


class _New(Body):
    name: str = Field(examples=["send-welcome"])
    priority: int | str | None = None
    """-100 to 100, or lowest, low, normal, high or highest. Default: the definition's."""
    retry: int | RetryPolicy | None = None
    """A number of attempts, or a policy. Default: the definition's."""
    timeout: Duration | None = None
    """The longest one run may take."""
    meta: Data | None = None
    """Context that is stored beside the arguments."""


class _OneOff(_New):
    after: list[str] | None = None
    """Wait for the jobs with these ids."""
    run_if: RunIf | None = None
    """Run if all of `after` have `succeeded` (the default) or have `ended`. With `failed`, run if
    all have ended and one did not succeed."""


class NewJob(_OneOff):
    data: Data | None = Field(None, examples=[{"user_id": "u1"}])
    """The handler's arguments, by name."""
    when: str | None = Field(None, examples=["in 20 minutes"])
    """The moment at which it is due. Default: now."""
    timezone: str | None = None
    """The IANA zone in which a phrase is read."""
    unique: str | None = None
    """While a job of this name and key is unfinished, return that one and add nothing."""
    key: str | None = None
    """Like `unique`, for as long as the job is kept. This makes a request safe to repeat."""
    debounce: Debouncing | None = None


class NewJobs(_OneOff):
    items: list[Data] = Field(max_length=MAX_ITEMS)
    """The arguments of each job, in order."""


class NewSchedule(_New):
    every: Duration = Field(examples=["5 minutes", "0 3 * * *", "monday at 9am"])
    """An interval, a cron line or a time of day."""
    data: Data | None = None
    """The handler's arguments, by name."""
    key: str | None = None
    """Tells several schedules of one name apart."""
    timezone: str | None = None
    """An IANA name."""
    run_now: bool = False
    """Also run once when the schedule is first created."""
    missed: Literal["once", "all", "skip"] = "once"
    """Which of the ticks that were missed run."""
    spread: Duration | None = None
    """Delay each key by its own fixed share of this duration."""
    start: str | None = None
    end: str | None = None
    times: int | None = None
    """End after this many runs."""
    skip_days: list[str] | None = Field(None, examples=[["saturday", "sunday"]])


class _Selectors(Body):
    name: str | None = None
    key: str | None = None
    """Also finds `unique` and debounce keys."""
    state: States = None
    """Any of these."""
    failing: bool | None = None
    """Whether the latest run failed."""
    recurring: bool | None = None
    """Whether it is a schedule."""


class Target(_Selectors):
    """The jobs that fit all the selectors given. None, or a null or empty one, is an error."""

    id: str | None = None
    ids: list[str] | None = Field(None, max_length=MAX_PAGE)
    """Any of these. It excludes `id`."""
    data: Data | None = None
    """Arguments that must be equal. It needs `name`, and takes no query operators."""
    q: str | None = Field(None, description=search.HELP)


class Move(Target):
    when: str
    """The moment of the next run."""
    timezone: str | None = None
    """The IANA zone in which a phrase is read."""


class Retrying(Target):
    restart: bool = False
    """Begin a new pass, with no recorded steps and no checkpoint."""


class Signalling(Target):
    signal: str = Field(examples=["approved"])
    """The name in `wait_for`."""
    payload: Any = None
    """What `wait_for` returns. At most 1 MB."""
    once: str | None = None
    """Skip a job that has had this signal with this value. This makes a request safe to repeat."""


class Name(Body):
    name: str


class Counting(Body):
    name: str | None = None
    state: States = None
    """Any of these."""


class Listing(_Selectors):
    model_config = ConfigDict(strict=False)  # A query string holds only text.

    q: str | None = Field(None, description=search.HELP)
    limit: int = Field(50, ge=1, le=MAX_PAGE)
    after_id: str | None = None
    """The `next_id` of the page before."""
    newest_first: bool = False
    brief: bool = True
    """Leave out meta, result, runs, logs, parents, a join's jobs, and data of over 2 kB."""


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Run(Reply):
    outcome: str
    """`succeeded`, `failed`, `snoozed`, `suspended`, `interrupted` or `lost`."""
    attempt: int
    worker: str | None
    scheduled_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    duration: float | None
    """In seconds."""
    error: str | None
    error_class: str | None
    traceback: str | None
    logs: list[str]
    result: Any
    key: str | None


class Wait(Reply):
    kind: Literal["sleep", "signal", "join", "retry"]
    """`retry` is the next attempt of a step."""
    name: str
    until: datetime | None
    """When it ends at the latest."""
    jobs: list[str]
    """For a join, the ids of the jobs that had not ended when the wait began."""


class Job(Reply):
    id: str
    name: str
    state: State
    key: str | None
    data: dict[str, Any]
    meta: dict[str, Any]
    priority: int
    disabled: bool
    created_at: datetime | None
    next_run_at: datetime | None
    started_at: datetime | None
    """When the current or last run began."""
    finished_at: datetime | None
    every: str | None
    timezone: str | None
    parents: list[str]
    """The ids in its `after`."""
    wait: Wait | None
    """What its workflow waits for."""
    attempt: int
    """The attempt that is running, or else how many were used."""
    worker: str | None
    stopping: bool
    """Whether the run was asked to stop, as by a cancel or its timeout, and has not yet."""
    progress: float | None
    """In percent."""
    progress_message: str | None
    logs: list[str]
    """The lines of the run in progress."""
    result: Any
    error: str | None
    runs: list[Run]
    """The latest runs, oldest first."""
    created: bool
    """Whether this request added the job."""


class Step(Reply):
    name: str
    kind: StepKind
    status: StepStatus
    result: Any
    omitted_bytes: int
    """The size of the value if `result` leaves it out, and else 0. With `limit=1` it never does."""
    error: str | None
    started_at: datetime
    finished_at: datetime | None


class Timeline(Reply):
    steps: list[Step]
    """In the order in which they began."""
    offset: int
    """How many steps come before these."""
    total: int
    signals: dict[str, int]
    """How many signals of each name the job holds that no wait has taken."""
    unfinished: list[str]
    """While it waits in a join, the ids of up to 20 of those jobs that have not ended."""


class Page(Reply):
    jobs: list[Job]
    next_id: str | None
    """The `after_id` of the next page. Only null marks the end: a search may give an empty page."""


class Ids(Reply):
    ids: list[str]


class Changed(Reply):
    changed: int


class Count(Reply):
    count: int


class NameStats(Reply):
    waiting: int
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    oldest_due_age: float | None
    """The seconds that the oldest due job has waited."""
    paused: bool
    last_success_at: datetime | None


class Stats(Reply):
    names: dict[str, NameStats]
    counted_at: datetime
    """Requests share one count, for up to a minute on a large collection."""


class Tally(Reply):
    start: datetime
    succeeded: int
    failed: int


class Worker(Reply):
    id: str
    host: str
    pid: int
    names: list[str]
    running: int
    max_concurrency: int
    started_at: datetime
    seen_at: datetime


class Error(Reply):
    code: str
    """For programs."""
    message: str
    """For people."""


class ErrorReply(Reply):
    error: Error
