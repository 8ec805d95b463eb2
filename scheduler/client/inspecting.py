"""Calls for whoever is on call: who is working, how it has gone, and why a job waits."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import islice

from scheduler.errors import InvalidArguments
from scheduler.model.checks import JobId, check_count, check_id
from scheduler.model.clock import EPOCH
from scheduler.model.job import Job, State
from scheduler.model.stats import Tally, WorkerInfo
from scheduler.runtime import Calls
from scheduler.store import definitions, forecast, history, pauses, query, workers
from scheduler.store.documents import newer_format, read_job
from scheduler.store.edit import LIGHT
from scheduler.store.mongo.driver import Document
from scheduler.when import Duration, parse_duration

_MINUTE = timedelta(minutes=1)
_MAX_RUNS = 1000


class Inspecting(Calls):
    async def workers(self) -> list[WorkerInfo]:
        """The live workers, by id. Each reports every few seconds."""
        rows = await workers.live(await self._timed_reader())
        return sorted(map(workers.read_worker, rows), key=lambda worker: worker.id)

    async def history(self, span: Duration = "1 hour", step: Duration = "1 minute") -> list[Tally]:
        """The runs that succeeded and failed in each step up to now, oldest first."""
        length, stride = parse_duration(span), parse_duration(step)
        if not _MINUTE <= stride <= length <= history.KEPT or stride % _MINUTE:
            raise InvalidArguments("History is kept for 7 days, in steps of whole minutes.")
        store, count = await self._timed_reader(), length // stride
        start = EPOCH + ((store.clock.now() - EPOCH) // stride - count + 1) * stride
        return await history.tallies(store, start, stride, count)

    async def explain(self, id: JobId) -> list[str]:
        """Each reason why a job is not running yet. Empty if it runs, has ended or is gone."""
        job_id, store = check_id(id), await self._timed_reader()
        document = (await query.by_ids(store, [job_id], LIGHT)).get(job_id)
        if not document or (job := read_job(document)).state not in (State.WAITING, State.QUEUED):
            return []
        reasons = []
        if job.disabled:
            reasons.append("It is disabled.")
        if version := newer_format(document):
            reasons.append(f"It is stored in format {version}, and waits for a newer worker.")
        if "awaits" in document:
            reasons.append(f"It waits for its parents, among them job {document['awaits']}.")
        if job.next_run_at and job.next_run_at > store.clock.now():
            what = "Its next attempt" if job.attempt else "It"
            reasons.append(f"{what} is due at {job.next_run_at:%Y-%m-%d %H:%M:%S} UTC.")
        if document.get("type") == "task":
            return reasons or ["It is a task, which waits for a script to take it."]
        if job.name in await pauses.paused(store):
            reasons.append(f'The name "{job.name}" is paused.')
        if not any(job.name in worker.names for worker in await self.workers()):
            reasons.append(f'No live worker runs "{job.name}".')
        published = (await definitions.published(store, job.name)).get(job.name)
        return reasons or [_held_back(job, document, published.limits if published else None)]

    async def later_runs(self, ids: Iterable[JobId], count: int = 3) -> dict[str, list[datetime]]:
        """For each of these schedules, when the runs after its next one start."""
        wanted = [check_id(one) for one in islice(ids, _MAX_RUNS + 1)]
        if len(wanted) * check_count(count, "count") > _MAX_RUNS:
            raise InvalidArguments(
                f"later_runs gives up to {_MAX_RUNS:,} runs in all. Ask for fewer."
            )
        store = await self._timed_reader()
        return {
            str(id): list(islice(forecast.later_runs(document, store.clock.now()), count))
            for id, document in (await query.by_ids(store, wanted, LIGHT)).items()
        }


def _held_back(job: Job, document: Document, limits: str | None) -> str:
    if job.state is State.WAITING and "lane" in document:
        return f"It waits for its key's turn. The limit is {limits}."
    turn = "It is due, and waits for a free slot behind any earlier or more urgent jobs."
    return f"{turn} The limit is {limits}." if limits else turn
