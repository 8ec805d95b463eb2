"""The calls that only the dashboard's server makes. They are not part of `Scheduler`."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Unpack

from scheduler.client.enqueue import Data
from scheduler.client.recurring import RecurringCalls
from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_id
from scheduler.model.job import Job
from scheduler.model.options import JobOptions
from scheduler.model.recurring import Every, EveryOptions, Repeat
from scheduler.store import query, web
from scheduler.store.change import present
from scheduler.store.documents import read_locked, validated
from scheduler.store.edit import LIGHT
from scheduler.store.mongo.errors import Duplicate
from scheduler.store.recurring_rules import retime
from scheduler.when import Moment

_KEEP_REQUESTS = timedelta(days=1)


class WebCalls(RecurringCalls):
    async def add(
        self,
        request: str | None,
        name: str,
        data: Data | None = None,
        when: Moment | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """As `now` or `schedule`. All calls with the same `request` give their job the same id."""
        add = partial(self._add, when, name, data, options)
        if request is None:
            return await add()
        records, until = await self._records(), self._runtime.clock.now() + _KEEP_REQUESTS
        job_id = await records.job_id_for(request, self._new_ids(1)[0], until)
        try:
            return await add(job_id)
        except Duplicate:  # An earlier call was still under way. This try finds its job.
            return await add(job_id)

    async def declare(
        self,
        check: Callable[[Job], None],
        every: Every,
        name: str,
        data: Data | None = None,
        **options: Unpack[EveryOptions],
    ) -> tuple[Job, bool]:
        """As `every`, but `check` may raise to keep a schedule that exists. True if it changed."""
        return await self._declare(every, name, data, options, check)

    async def preview_update(
        self, id: str, timing: Mapping[str, Any], count: int
    ) -> tuple[Repeat | None, list[datetime]]:
        """The schedule and its due times if `update` gave it this timing. It changes nothing."""
        store, job_id = await self._timed_store(), check_id(id)
        if not (stored := (await query.by_ids(store, [job_id], LIGHT)).get(job_id)):
            raise InvalidArguments(f"There is no schedule {job_id}.")
        job, now = validated(stored)[0], store.clock.now()
        if timing.get("timezone") == job.get("repeatTimezone"):
            # A form sends the present zone too, which does not contradict one in the new text.
            timing = {**timing, "timezone": None}
        job = present(job | retime(job, timing, now))
        repeat = read_locked(job).repeat
        return repeat, repeat.due_times(now, job.get("runCount", 0), count) if repeat else []

    async def end_session(self, session: str, lifetime: timedelta) -> None:
        await (await self._records()).end_session(session, self._runtime.clock.now() + lifetime)

    async def has_ended(self, session: str) -> bool:
        return await web.WebRecords.of(await self._read_store()).has_ended(session)

    async def _records(self) -> web.WebRecords:
        return web.WebRecords.of(await self._helper_store(web.HELPER))
