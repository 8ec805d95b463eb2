"""Decides when a worker's process is replaced: for a hung handler, its memory or its many jobs."""

import os
import threading
from collections.abc import Callable

from scheduler.logs import log
from scheduler.model.outcome import Interrupted, Outcome, Stop
from scheduler.settings import Settings
from scheduler.worker.execute.execution import Execution

_ADVICE = (
    "This worker cannot replace its process, so restart the program. "
    "On Linux and macOS, `scheduler worker` does that by itself"
)


def past_limit(settings: Settings, pid: int, jobs: int) -> str | None:
    """Why a process that has started `jobs` jobs must be replaced, if it must."""
    if settings.max_jobs_per_process and jobs >= settings.max_jobs_per_process:
        return f"has reached max_jobs_per_process ({jobs})"
    if settings.max_memory:
        import psutil  # Only this setting needs it.

        try:
            used = psutil.Process(pid).memory_info().rss
        except psutil.NoSuchProcess:
            return None
        if used > settings.max_memory:
            return f"uses {used / 1e6:.0f} MB, which is above max_memory"
    return None


class Recycler:
    """Asks for a new process. As a gate, it counts the jobs and starts none past a limit."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.replace: Callable[[], bool] | None = None
        """Retires this worker for a new process. Returns False if that is not possible yet."""
        self.limited = bool(settings.max_memory or settings.max_jobs_per_process)
        self.retiring = False
        self._has_worked = False
        self._jobs = 0
        self._refused: set[str] = set()
        self._lock = threading.Lock()

    def request(self, cause: str, why: str) -> None:
        """Safe from any thread. Repeat it while the cause lasts: a refusal is logged only once."""
        with self._lock:
            if self.retiring:
                return
            process = f"Process {os.getpid()} {why}"
            if self.replace and self.replace():
                self.retiring = True
                log.warning("%s. It finishes its runs and is replaced", process)
            elif cause not in self._refused:
                self._refused.add(cause)
                later = "It will be replaced once an older process has finished its runs"
                log.error("%s. %s", process, later if self.replace else _ADVICE)

    async def check(self) -> None:
        # A process that is too large before its first job would be replaced again and again.
        if self._has_worked and (why := past_limit(self._settings, os.getpid(), self._jobs)):
            self.request("limit", why)

    async def __call__(self, execution: Execution) -> Outcome | None:
        await self.check()
        if self.retiring:
            return Interrupted(Stop.UNSTARTED)
        self._has_worked = True
        self._jobs += execution.spec.run_in != "process"  # That job counts for its child.
        return None
