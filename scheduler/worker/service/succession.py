"""How a single `scheduler worker` replaces its worker, while its own process stays.

The command runs its first worker itself, so that it pays for no second process until it needs one.
When that worker retires:

1. A supervisor begins on a thread, and starts a new worker as a child process.
2. The old worker finishes its healthy runs.
3. The process replaces its program (see `hard_exit`), which ends the hung threads and frees their
   memory. It keeps its id, its children and its listening socket.
4. The new program releases the hung jobs, and goes on as the supervisor.
"""

import socket
from collections.abc import Callable
from dataclasses import dataclass

from scheduler.blocking import run_blocking
from scheduler.client import Client
from scheduler.runtime import Runtime
from scheduler.worker.service.service import Service
from scheduler.worker.service.supervisor import Supervisor
from scheduler.worker.telemetry.server import Server
from scheduler.worker.telemetry.status import Monitor, Status


def serve(
    listener: socket.socket,
    runtime: Runtime,
    status: Callable[[], Status],
    own_metrics: Callable[[], bytes] | None = None,
) -> None:
    """Answer probes and scrapes. By default, the process's own metrics are those of this one."""
    from scheduler.worker.telemetry import metrics  # No other command needs Prometheus.

    client = Client(runtime, blocking=True)
    collector = metrics.Metrics(
        status, lambda: run_blocking(client.stats(ended=False)), own_metrics or metrics.own_metrics
    )
    Server(listener, status, collector.render).start()


@dataclass(frozen=True, slots=True)
class Supervision:
    """A process's whole work, when it runs no worker itself."""

    supervisor: Supervisor
    listener: int | None
    """The descriptor of the socket for `--http`."""

    @property
    def descriptors(self) -> list[int]:
        return self.supervisor.descriptors + ([] if self.listener is None else [self.listener])

    def run(self, runtime: Runtime) -> int:
        if self.listener is not None:
            listener = socket.socket(fileno=self.listener)
            serve(listener, runtime, self.supervisor.status, self.supervisor.own_metrics)
        return self.supervisor.run()


class FirstWorker:
    """The `Succession` of the worker that runs in the command's own process."""

    def __init__(
        self, service: Service, supervisor: Supervisor, listener: socket.socket | None
    ) -> None:
        """Call before the service runs."""
        self._supervisor = supervisor
        self._listener = listener
        self._lineage = service.worker.lineage
        self._retired = False
        # Counting costs a little for each job, so count only if somebody can ask.
        self._own_status: Callable[[], Status] = Monitor(service).status if listener else Status
        service.on_signal.append(supervisor.on_signal)
        service.succession = self
        if listener:
            serve(listener, service.worker.runtime, self._status)

    def start_successor(self) -> bool:
        self._supervisor.run_beside(self._own_status, self._lineage)
        self._retired = True
        return True

    def hand_over(self) -> Supervision | None:
        if not self._retired:
            return None
        self._supervisor.freeze()
        return Supervision(self._supervisor, self._listener.fileno() if self._listener else None)

    def _status(self) -> Status:
        return self._supervisor.status() if self._retired else self._own_status()
