"""A workflow as an operator sees it: a part of its steps, small enough for a page or a reply."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from scheduler.model.codec import to_json
from scheduler.model.job import Step

StepStatus = Literal["succeeded", "failed", "timed out", "waiting", "retrying", "stopped"]


@dataclass(frozen=True, slots=True)
class TimelineStep(Step):
    """A `Step` in a timeline."""

    status: StepStatus
    """`waiting` and `retrying` are not over yet. `stopped` is a wait whose job has ended."""
    omitted_bytes: int
    """The size of its value if that was too large to include, and else 0."""


def status_of(step: Step, job_ended: bool) -> StepStatus:
    if step.finished_at is None and not job_ended:
        return "waiting" if step.error is None else "retrying"
    if step.error is None:
        return "succeeded" if step.finished_at else "stopped"
    return "timed out" if step.kind == "signal" else "failed"


@dataclass(frozen=True)
class Timeline:
    """A part of a workflow's current pass, from `app.timeline`."""

    steps: tuple[TimelineStep, ...]
    """Steps and waits, in the order in which they began."""
    offset: int
    """How many come before these."""
    total: int
    """How many the pass has."""
    signals: dict[str, int]
    """How many signals of each name the job holds that no wait has taken."""
    unfinished: tuple[str, ...]
    """While it waits in a join, the ids of up to 20 of those jobs that have not ended."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as values that `json.dumps` accepts."""
        return {name: to_json(value) for name, value in asdict(self).items()}
