"""The stages in which a worker stops, once its dispatcher locks no more jobs."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.model.outcome import Stop
from scheduler.worker.launcher import Launcher

STOP_GRACE = 1.0
"""Seconds for a cancelled handler to end, at shutdown. The listeners get the same."""
FLUSH_GRACE = 2.0
"""Seconds for the last outcomes to be stored, once `shutdown_timeout` has passed."""
_LAST_WRITES_TIMEOUT = 0.5


async def end_runs(launcher: Launcher, deadline: Callable[[], float]) -> None:
    """Wait for the runs, cancel those that are left at the deadline, and store the outcomes.

    The deadline is on the monotonic clock, and a later request to stop may bring it forward.
    """
    running = launcher.executor.running
    if running and deadline() < math.inf:
        log.info("Stopping: waiting for %d running jobs", len(running))
    await _until(
        lambda: (
            launcher.holds_only(sum(run.abandoned for run in running))
            or time.monotonic() >= deadline()
        )
    )
    launcher.executor.stop_all(Stop.SHUTDOWN)
    await _until(lambda: all(run.abandoned for run in running), STOP_GRACE)
    await _until(lambda: launcher.holds_only(len(running)), FLUSH_GRACE)
    if unstored := launcher.slots.locked - len(running):
        log.error("%d outcomes could not be stored. Their jobs will run again.", unstored)


async def outlast_runs(launcher: Launcher) -> None:
    """Keep the locks of the handlers that did not stop, for as long as they run."""
    await _until(lambda: not launcher.executor.running)
    await _until(lambda: launcher.idle, FLUSH_GRACE)


async def close(launcher: Launcher) -> None:
    launcher.dispatcher.stop()
    launcher.executor.stop_all(Stop.SHUTDOWN)
    if tasks := list(launcher.executor.running.values()):
        await asyncio.wait(tasks)
    await launcher.close()
    await write_briefly(launcher.sign_off)


async def write_briefly(write: Callable[[], Awaitable[None]]) -> None:
    """For a write that is not worth delaying the exit."""
    with suppress(SchedulerError, TimeoutError):
        async with asyncio.timeout(_LAST_WRITES_TIMEOUT):
            await write()


async def _until(condition: Callable[[], bool], seconds: float = math.inf) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
