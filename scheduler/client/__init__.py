"""All of an app's calls, as one object."""

from scheduler.client.admin import Checking, Inspecting, Sharding
from scheduler.client.enqueue import Scheduling
from scheduler.client.manage import Managing, Pausing
from scheduler.client.mutex import Locking
from scheduler.client.query import Querying
from scheduler.client.throttle import Throttling
from scheduler.client.watch import Watching
from scheduler.tasks.task_list import Tasks


class Client(
    Scheduling,
    Querying,
    Watching,
    Managing,
    Pausing,
    Locking,
    Throttling,
    Tasks,
    Inspecting,
    Checking,
    Sharding,
):
    async def close(self) -> None:
        """Close the connections that the scheduler opened. A later call opens new ones.

        They stay open if a lock or a task is still held, which needs them to be renewed.
        """
        if not any(heartbeat.holding for heartbeat in self._runtime.heartbeats):
            await self._runtime.connections.close(blocking=self._blocking)
