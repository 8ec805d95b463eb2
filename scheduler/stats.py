"""How the jobs of one name stand."""

from dataclasses import asdict, dataclass
from datetime import timedelta


@dataclass(frozen=True, slots=True)
class Stats:
    waiting: int = 0
    queued: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    oldest_due_age: timedelta | None = None
    """How long the oldest due job has waited. None if no job is due."""
    paused: bool = False

    def to_dict(self) -> dict[str, float | None]:
        """For JSON, with the age in seconds."""
        age = self.oldest_due_age
        return asdict(self) | {"oldest_due_age": None if age is None else age.total_seconds()}
