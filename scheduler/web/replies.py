"""The API's replies, as the OpenAPI document describes them.

Their values come from the library's `to_dict()` methods, and their fields from its classes.
"""

import dataclasses
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model

from scheduler.model import job, overrides, stats, timeline


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, ser_json_timedelta="float")


R = TypeVar("R", bound=Reply)


def fields_of(source: Any) -> Callable[[type[R]], type[R]]:
    """Give a reply the public fields of a dataclass, except those that it declares itself."""

    def extend(reply: type[R]) -> type[R]:
        schema = TypeAdapter(list[source], config=Reply.model_config).json_schema()
        texts, types = schema["$defs"][source.__name__]["properties"], get_type_hints(source)
        added: dict[str, Any] = {
            field.name: (types[field.name], Field(description=texts[field.name].get("description")))
            for field in dataclasses.fields(source)
            if field.repr and field.name not in reply.model_fields
        }
        return create_model(reply.__name__, __base__=reply, __doc__=reply.__doc__, **added)

    return extend


@fields_of(job.Run)
class Run(Reply):
    """One past run of a job."""

    duration: float | None
    """How long it ran."""


@fields_of(job.Wait)
class Wait(Reply):
    """What a workflow waits for."""


@fields_of(job.Job)
class Job(Reply):
    """A job or a schedule."""

    wait: Wait | None
    runs: list[Run]
    """The latest runs, oldest first."""


@fields_of(timeline.TimelineStep)
class Step(Reply):
    """A step or a wait of a workflow."""


@fields_of(timeline.Timeline)
class Timeline(Reply):
    """A part of a workflow's current pass."""

    steps: list[Step]
    """In the order in which they began."""


@fields_of(stats.Stats)
class NameStats(Reply):
    """The counts for one job name."""


@fields_of(stats.Tally)
class Tally(Reply):
    """The runs that ended in one step of time."""


@fields_of(stats.WorkerInfo)
class Worker(Reply):
    """A live worker."""


@fields_of(overrides.Override)
class Override(Reply):
    """The limits that are in force in place of the code's. With null, the code's limit stays."""


@fields_of(overrides.NameLimits)
class NameLimits(Reply):
    """The limits that the code declares for a name."""


@fields_of(stats.ErrorGroup)
class ErrorGroup(Reply):
    """The failing jobs that have one kind of error."""


class Stats(Reply):
    names: dict[str, NameStats]
    counted_at: datetime
    """Requests share one count, for up to a minute on a large collection."""


class Preview(Reply):
    """What a schedule would do."""

    every_in_words: str
    """The schedule in plain English. The wording may change."""
    timezone: str
    timezone_in_text: bool
    """Whether `every` itself names that zone."""
    ticks: list[datetime]


class Page(Reply):
    jobs: list[Job]
    next_id: str | None
    """The `after_id` of the next page. Only null marks the end: a page may be short or empty."""


class Ids(Reply):
    ids: list[str]


class IdPage(Ids):
    next_id: str | None
    """The `after_id` of the next page, or null at the end."""


class Changed(Reply):
    changed: int


class Started(Changed):
    reasons: list[str] = Field(default_factory=list)
    """Why the job was not changed, or will not start. Only for a request that names one id."""


class Count(Reply):
    count: int


class Error(Reply):
    code: str
    """For programs."""
    message: str
    """For people."""


class ErrorReply(Reply):
    error: Error
