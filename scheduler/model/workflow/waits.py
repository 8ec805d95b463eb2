"""The three waits. Each ends at once if it can, and otherwise suspends the run.

A wait that has to suspend first stores an open record, which fixes its deadline. The run that sees
the wait end then finishes that record.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from bson import ObjectId

from scheduler.errors import InvalidArguments
from scheduler.model.clock import later
from scheduler.model.job import Job, State, Wait
from scheduler.model.retry import Abort
from scheduler.model.workflow import errors, values
from scheduler.model.workflow.records import Halt, Key, Record, Suspension
from scheduler.model.workflow.run import WorkflowRun


async def sleep(run: WorkflowRun, blocking: bool, name: str, duration: timedelta) -> None:
    async def make(key: Key, opened: Record | None) -> Record:
        record = opened or _begin(run, key, duration)
        until = run.job.locked.end_of(str(key)) or record.until
        if until and run.recorder.now() < until:
            return await _suspend(run, blocking, record, Wait("sleep", name, until, key=str(key)))
        return await _finish(run, blocking, record, None)

    await run.call(blocking, "sleep", name, make, _result)


async def wait_for(run: WorkflowRun, blocking: bool, name: str, timeout: timedelta | None) -> Any:
    def used(key: str) -> object:
        record = run.records.get(key)
        return record.signal or False if record and record.finished_at else None

    async def make(key: Key, opened: Record | None) -> Record:
        record = opened or _begin(run, key, timeout)
        # Look at the time first. Then the read sees every signal that was stored before it.
        late = record.until is not None and run.recorder.now() >= record.until
        before = record.until if late else None
        if signal := await run.recorder.take_signal(blocking, key, before, used):
            return await _finish(run, blocking, replace(record, signal=signal.id), signal.payload)
        if late:
            error = errors.pack(TimeoutError(f"The signal {name!r} did not come in time."))
            timed_out = replace(record, error=error, finished_at=run.recorder.now())
            return await run.put(blocking, timed_out)
        wait = Wait("signal", name, record.until, key=str(key))
        return await _suspend(run, blocking, record, wait)

    return await run.call(blocking, "signal", name, make, _result)


async def join(run: WorkflowRun, blocking: bool, name: str, ids: Sequence[ObjectId]) -> list[Job]:
    distinct = list(dict.fromkeys(ids))
    if run.job.locked.id in distinct:
        raise InvalidArguments("A job cannot join itself: it would wait for ever.")

    def require_among_them(earlier: Iterable[ObjectId]) -> None:
        if not set(earlier) <= set(distinct):
            raise Halt(
                Abort(
                    f"The join {name!r} has other jobs than in the run before. Add its jobs in a "
                    "step. Otherwise each replay adds new ones, and the job never ends."
                )
            )

    async def make(key: Key, opened: Record | None) -> Record:
        record = opened or _begin(run, key, None)
        if (last := run.job.locked.wait) and last.key == str(key):
            require_among_them(map(ObjectId, last.jobs))
        if not opened:
            await run.recorder.keep_joined(blocking, distinct)
        jobs = await run.recorder.jobs(blocking, distinct, whole=False)
        if unfinished := tuple(job.id for job in jobs if not job.state.ended):
            wait = Wait("join", name, jobs=unfinished, key=str(key))
            return await _suspend(run, blocking, record, wait)
        by_state: dict[str, list[ObjectId]] = {}
        for id, job in zip(distinct, jobs, strict=True):
            by_state.setdefault(job.state.value, []).append(id)
        return await _finish(run, blocking, record, by_state)

    async def read(record: Record) -> list[Job]:
        """The recorded states count, because a job may have been retried or removed since."""
        found = await run.recorder.jobs(blocking, distinct, whole=True)
        jobs = dict(zip(distinct, found, strict=True))
        for state, some in (await _result(record)).items():
            require_among_them(some)
            for id in some:
                if jobs[id].state != state:
                    jobs[id] = replace(jobs[id], state=State(state))
        return [jobs[id] for id in ids]

    return await run.call(blocking, "join", name, make, read)


def _begin(run: WorkflowRun, key: Key, duration: timedelta | None) -> Record:
    record = run.new_record(key, key.kind)
    record.until = None if duration is None else later(record.started_at, duration)
    return record


async def _suspend(run: WorkflowRun, blocking: bool, record: Record, wait: Wait) -> Record:
    """It returns only if a former holder of the lock has finished the record."""
    if str(record.key) not in run.records:
        record = await run.put(blocking, record)
    if record.finished_at:
        return record
    raise Suspension(wait)


async def _finish(run: WorkflowRun, blocking: bool, record: Record, result: object) -> Record:
    value = {"result": result}
    done = replace(record, value=value, finished_at=run.recorder.now())
    run.count_bytes(done, values.size_of(value))
    return await run.put(blocking, done)


async def _result(record: Record) -> Any:
    return (record.value or {}).get("result")
