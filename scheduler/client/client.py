"""All of an app's calls, as one object."""

from scheduler.client.checking import Checking
from scheduler.client.inspecting import Inspecting
from scheduler.client.locking import Locking
from scheduler.client.managing import Managing
from scheduler.client.pausing import Pausing
from scheduler.client.querying import Querying
from scheduler.client.quotas import Throttling
from scheduler.client.scheduling import Scheduling
from scheduler.client.sharding import Sharding
from scheduler.client.tasks import Tasks
from scheduler.client.watching import Watching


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
        if not any(heartbeat.holding for heartbeat in self._core.heartbeats):
            await self._core.connections.close(blocking=self._blocking)
