"""`run_in="process"`: runs handlers in long-lived child processes.

In the worker, `pool` lends out each `child`. In a child, `main` serves jobs. The other modules
each have both ends of one thing that crosses between the two.
"""

from scheduler.worker.execute.processes.pool import Processes

__all__ = ["Processes"]
