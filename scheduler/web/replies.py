"""What the API gives, for the OpenAPI document. The values come from each `to_dict()`."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from scheduler.model.job import State


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Run(Reply):
    outcome: str
    """`succeeded`, `failed`, `snoozed`, `interrupted` or `lost`."""
    attempt: int
    worker: str | None
    scheduled_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    traceback: str | None
    logs: list[str]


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
    finished_at: datetime | None
    every: str | None
    timezone: str | None
    parents: list[str]
    """The ids in its `after`."""
    attempt: int
    """The attempt that is running, or else how many were used."""
    worker: str | None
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
    """Requests share one reading, for up to a minute on a large collection."""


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
