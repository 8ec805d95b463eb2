"""Says why a worker makes no progress, for its log, `/readyz`, `check` and `explain`.

It reads only the worker's memory, so it costs no query and works while MongoDB does not. `check`
and `explain` get its findings from the worker's entry, which the registration writes anyway.
"""

import time
from collections import Counter
from collections.abc import Iterator

from bson import ObjectId

from scheduler.logs import log
from scheduler.model.stats import Problem
from scheduler.settings import Settings
from scheduler.worker.execute.executor import Executor
from scheduler.worker.execute.recycler import Recycler
from scheduler.worker.fetch.controls import Controls
from scheduler.worker.loops import Loops

_MAX_PROBLEMS = 100
"""It keeps the worker's entry small."""
_TASKS = {"poller": "It cannot look for due jobs.", "dispatcher": "It cannot lock due jobs."}


class Diagnosis:
    def __init__(
        self,
        controls: Controls,
        settings: Settings,
        executor: Executor,
        recycler: Recycler,
        loops: Loops,
    ) -> None:
        self._controls = controls
        self._settings = settings
        self._executor = executor
        self._recycler = recycler
        self._loops = loops
        self._stuck: dict[str, Problem] = {}
        """By a key that stays the same for as long as the cause does."""
        self._unstored_since: dict[tuple[ObjectId, ObjectId], float] = {}
        self._stored_at = 0.0
        self._timeout = settings.operation_timeout.total_seconds()

    def released(self, _: object) -> None:
        self._stored_at = time.monotonic()

    @property
    def stuck(self) -> list[str]:
        """Why jobs do not start or outcomes are not stored. Safe from any thread."""
        return [problem.message for problem in self._stuck.values()]

    @property
    def calls_fail(self) -> bool:
        """Whether it is stuck because of MongoDB."""
        return not self._stuck.keys().isdisjoint([*_TASKS, "outcomes"])

    def problems(self) -> list[Problem]:
        """The reasons why it is stuck, and then what is wrong with single runs."""
        runs = [
            Problem(run.trouble, run.job.name, str(run.job.id))
            for run in self._executor.running
            if run.trouble
        ]
        late = time.monotonic() - self._timeout
        unstored = f"Its handler has ended, but its outcome is not stored yet. {self._cause()}"
        runs += [
            Problem(unstored, run.job.name, str(lock[0]))
            for lock, since in self._unstored_since.items()
            if since < late
            and "outcomes" not in self._stuck
            and (run := self._executor.held.get(lock))
        ]
        return [*self._stuck.values(), *runs][:_MAX_PROBLEMS]

    async def check(self) -> None:
        before = self._stuck
        self._stuck = dict([*self._failing_tasks(), *self._unstored(), *self._full_slots()])
        for key in self._stuck.keys() - before.keys():
            log.error("The worker is stuck. %s", self._stuck[key].message)
        if before and not self._stuck and not self._recycler.retiring:
            log.info("The worker is no longer stuck")

    def _failing_tasks(self) -> Iterator[tuple[str, Problem]]:
        for task, consequence in _TASKS.items():
            if error := self._loops.keeps_failing(task):
                yield task, Problem(f"{consequence} {error}")

    def _unstored(self) -> Iterator[tuple[str, Problem]]:
        now, before = time.monotonic(), self._unstored_since
        self._unstored_since = waiting = {
            lock: before.get(lock, now) for lock, run in self._executor.held.items() if run.report
        }
        oldest = min(waiting.values(), default=now)
        if now - max(oldest, self._stored_at) > self._timeout:
            count = f"Outcomes waiting: {len(waiting)}, the oldest for {now - oldest:.0f} s."
            yield "outcomes", Problem(f"It cannot store outcomes. {count} {self._cause()}")

    def _cause(self) -> str:
        return self._loops.outage or "MongoDB is slow, or an open transaction holds a job."

    def _full_slots(self) -> Iterator[tuple[str, Problem]]:
        if self._recycler.retiring:  # Its successor has slots.
            return
        hung = Counter(run.job.name for run in self._executor.running if run.hung)
        if hung.total() >= self._settings.max_concurrency:
            yield (
                "slots",
                Problem(f"Handlers that do not stop hold all its slots ({hung.total()})."),
            )
            return
        for name, count in hung.items():
            spec = self._controls.spec(name)
            if self._controls.may_start(name) and count >= min(spec.concurrency, spec.lock_limit):
                message = f'Handlers that do not stop hold all its slots for "{name}" ({count}).'
                yield f"slots of {name}", Problem(message, name)
