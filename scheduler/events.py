"""What a worker tells its listeners."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from scheduler.model.job import Job

EventType = Literal["started", "succeeded", "failed", "retrying", "cancelled", "error", "stopped"]
EVENT_TYPES: tuple[str, ...] = get_args(EventType)


@dataclass(frozen=True, slots=True)
class Event:
    type: EventType
    job: Job | None = None
    """The job just after the event. None for `error` and `stopped`, which are the worker's own."""
    exception: BaseException | None = None


class Listener(NamedTuple):
    type: str
    name: str | None
    function: Callable[[Event], object]
