"""The options of a job and of a schedule, which the routes that add and edit them share."""

from typing import Any, Literal

from pydantic import Field

from scheduler.model.options import Debounce
from scheduler.model.recurring import Missed
from scheduler.model.retry import Retry
from scheduler.web.api.base import Body, Data, Duration


class RetryPolicy(Body):
    attempts: int
    """The first run included."""
    backoff: Literal["exponential", "linear", "constant"] = "exponential"
    delay: Duration = "5 seconds"
    max_delay: Duration | None = None
    jitter: float = 0.1


class JobOptions(Body):
    priority: int | str | None = None
    """-100 to 100, or lowest, low, normal, high or highest. Default: the definition's."""
    retry: int | RetryPolicy | None = None
    """A number of attempts, or a policy. Default: the definition's."""
    timeout: Duration | None = None
    """The longest one run may take."""
    expires: Duration | None = None
    """Cancel the job, or drop the tick, if it has not started this long after it was due."""
    meta: Data | None = None
    """Context that is stored beside the arguments."""

    def given(self) -> dict[str, Any]:
        given = super().given()
        for word, kind in (("retry", Retry), ("debounce", Debounce)):
            if isinstance(given.get(word), dict):
                given[word] = kind(**given[word])
        return given


class ScheduleOptions(Body):
    timezone: str | None = None
    """An IANA name."""
    missed: Missed | None = None
    """Which of the ticks that were missed run. Default: `once`."""
    spread: Duration | None = None
    """Delay each key by its own fixed share of this duration."""
    start: str | None = None
    end: str | None = None
    times: int | None = None
    """End after this many runs."""
    skip_days: list[str] | None = Field(None, examples=[["saturday", "sunday", "2030-12-25"]])
    """Weekdays and dates to leave out."""
