"""The public calls. Each file has one group of calls, and `Client` joins the groups."""

from scheduler.client.admin import AdminCalls
from scheduler.client.controls import ControlCalls
from scheduler.client.history import HistoryCalls
from scheduler.client.mutex import MutexCalls
from scheduler.client.purge import PurgeCalls
from scheduler.client.query import QueryCalls
from scheduler.client.recurring import RecurringCalls
from scheduler.client.throttle import ThrottleCalls
from scheduler.client.watch import WatchCalls
from scheduler.client.workflow import WorkflowCalls
from scheduler.tasks.task_list import Tasks


class Client(
    RecurringCalls,
    QueryCalls,
    HistoryCalls,
    WatchCalls,
    ControlCalls,
    PurgeCalls,
    WorkflowCalls,
    MutexCalls,
    ThrottleCalls,
    Tasks,
    AdminCalls,
):
    """Every call of an app. Each is written once, as a coroutine that `app.sync` uses too."""

    async def close(self) -> None:
        """Close the connections that the scheduler opened. A later call opens new ones.

        The connections stay open while a lock or a task is held, because its lease must be renewed.
        A database that you passed to `Scheduler` is never closed.
        """
        if not any(heartbeat.holding for heartbeat in self._runtime.heartbeats):
            await self._runtime.connections.close(blocking=self._blocking)
