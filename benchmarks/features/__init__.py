"""Times the calls that find and change jobs, and options of handlers, on small and large inputs."""

import logging

from benchmarks.features import calls, handlers
from benchmarks.servers import Measures
from scheduler.logs import audit_log


def measures(url: str, count: int) -> Measures:
    """A small input has 10 jobs or values, and a large one a 25th of `count`."""
    audit_log.setLevel(logging.ERROR)  # Its lines would fill the table.
    sizes = (10, max(count // 25, 20))
    return calls.measures(url, sizes) | handlers.measures(url, sizes)
