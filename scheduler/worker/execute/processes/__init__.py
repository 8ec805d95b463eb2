"""`run_in="process"`: runs handlers in long-lived child processes.

`pool` and `child` run in the worker, and `main` runs in a child. Each of the other modules has the
code of both sides for one thing that passes between them.
"""

from scheduler.worker.execute.processes.pool import Processes

__all__ = ["Processes"]
