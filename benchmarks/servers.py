"""Throwaway servers with their data on disk, so that journal flushes cost what they really do."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler.local import Mongod, initiate

KINDS = ("replica-set", "standalone")


@contextmanager
def server(kind: str) -> Iterator[str]:
    """The URL of a new server."""
    replica_set = "bench" if kind == "replica-set" else None
    with (
        tempfile.TemporaryDirectory(prefix="scheduler-bench-") as directory,
        Mongod(directory, replica_set=replica_set) as mongod,
    ):
        if replica_set:
            initiate(mongod)
        yield mongod.url
