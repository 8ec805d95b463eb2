"""Brings the progress that the heartbeat has stored to the event loop, for `progress` events.

A handler's notes are stored in the same way wherever it runs, so this serves every runner.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from bson import ObjectId

from scheduler.heartbeat import Lease
from scheduler.store.mongo.driver import Document
from scheduler.worker.execute.execution import Execution
from scheduler.worker.telemetry.events import EventPublisher


class ProgressRelay:
    def __init__(
        self, held: Mapping[tuple[ObjectId, ObjectId], Execution], publisher: EventPublisher
    ) -> None:
        self._held = held
        self._publisher = publisher
        self._loop = asyncio.get_running_loop()

    def saved(self, notes: list[tuple[Lease, Document]]) -> None:
        """Called on the heartbeat's thread."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._publish, notes)

    def _publish(self, notes: list[tuple[Lease, Document]]) -> None:
        for lease, fields in notes:
            # A run that has been released meanwhile has published its last progress.
            if not lease.gone and (execution := self._held.get((lease.id, lease.token))):
                # A bulk call stores its notes in its first job. `execution.job` has no document.
                for job in execution.jobs[:1]:
                    self._publisher.progressed(job, fields)
