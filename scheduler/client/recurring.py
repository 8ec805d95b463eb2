"""Calls that create and update schedules."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

from scheduler.client.enqueue import Data, EnqueueCalls
from scheduler.client.unawaited import must_be_awaited
from scheduler.errors import InvalidArguments
from scheduler.model.arguments import Payload
from scheduler.model.batches import Items, batches
from scheduler.model.checks import Key, check_key, check_keywords, check_name
from scheduler.model.encryption import new_nonce
from scheduler.model.job import Job
from scheduler.model.recurring import (
    Declaration,
    Every,
    EveryOptions,
    ScheduleOptions,
    read_declaration,
)
from scheduler.store import recurring
from scheduler.store.documents import read_job

Keyed = tuple[Key, Data | None] | Mapping[str, Any]


class RecurringCalls(EnqueueCalls):
    @must_be_awaited
    async def every(
        self, when: Every, name: str, data: Data | None = None, **options: Unpack[EveryOptions]
    ) -> Job:
        """Create or update a schedule. There is one schedule for each name and key.

        Repeating the same call changes nothing, so it is safe at every start of a program.

        Args:
            when: An interval ("5 minutes"), a cron line ("0 9 * * *") or a phrase ("day at 9am").
            name: The job's name. Its handler need not be imported in this process.
            data: The handler's arguments, by name.
            **options: `key`, `timezone`, `run_now`, `missed`, `spread`, `start`, `end`, `times`,
                `skip_days`, `priority`, `retry`, `timeout`, `expires`, `meta` and `session`. See
                `EveryOptions`.

        Returns:
            The schedule, which is one job that is queued again after each run.

        Raises:
            InvalidSchedule: `when` or another time cannot be read.
            InvalidArguments: The data or an option is wrong.
        """
        job, _ = await self._declare(when, name, data, options)
        return job

    @must_be_awaited
    async def every_many(
        self, when: Every, name: str, items: Items[Keyed], **options: Unpack[ScheduleOptions]
    ) -> int:
        """Create or update one schedule for each item, in bulk.

        Args:
            when: The timing, as for `every`.
            name: The job's name.
            items: Any iterable or async iterable. An item is `(key, data)`, or a dict with `key`
                and any of `data`, `when` and the options.
            **options: Those of `every`, except `key`. See `ScheduleOptions`.

        Returns:
            How many schedules are new.

        Raises:
            InvalidSchedule: `when` or another time cannot be read.
            InvalidArguments: An item or an option is wrong.
        """
        runtime, name = self._runtime, check_name(name)
        check_keywords(options, ScheduleOptions.__optional_keys__)
        zone, empty = runtime.settings.timezone, Payload({})
        shared = read_declaration(when, name, empty, options, zone)

        def prepare(item: Keyed) -> Declaration:
            own = _own_options(item)
            key = check_key(own.pop("key", None))
            payload = self._pack_for_schedule(name, key, own.pop("data", None))
            one = shared
            if own:
                one = read_declaration(own.pop("when", when), name, empty, {**options, **own}, zone)
            return Declaration(name, key, payload, one.options, one.timing)

        created = 0
        async for batch in batches(items, prepare, lambda schedule: schedule.payload):
            store = await self._write_store(options.get("session"))
            created += await recurring.declare_many(store, batch, await self._priority_of(name))
            runtime.wake(name, runtime.clock.now())
        return created

    async def _declare(
        self,
        when: Every,
        name: str,
        data: Data | None,
        options: EveryOptions,
        check: Callable[[Job], None] | None = None,
    ) -> tuple[Job, bool]:
        """The schedule, and whether this call has created or changed it."""
        runtime, name = self._runtime, check_name(name)
        payload = self._pack_for_schedule(name, options.get("key"), data)
        schedule = read_declaration(when, name, payload, options, runtime.settings.timezone)
        store = await self._write_store(options.get("session"))
        priority = await self._priority_of(name)
        declared = await recurring.declare(store, schedule, priority, check=check)
        if declared.replaced_data and not schedule.key:
            runtime.registry.warn_once(
                f"every() has replaced the data of the schedule {name!r}, since a name has one "
                "schedule for each key. For a schedule beside that one, pass the option key=."
            )
        job = read_job(declared.document, created=declared.created)
        if job.next_run_at:
            runtime.wake(name, job.next_run_at)
        return job, declared.created or declared.edited

    def _pack_for_schedule(self, name: str, key: object, data: object) -> Payload:
        """Encrypt secrets to the same bytes each time, so that a repeated call is no edit."""
        text = "" if key is None else check_key(key)
        return self._packer(name)(data, new_nonce(f"{name}\0{text}"))


def _own_options(item: object) -> dict[str, Any]:
    match item:
        case Mapping():
            return dict(item)
        case (key, data):
            return {"key": key, "data": data}
    raise InvalidArguments('An item is (key, data), or a dict such as {"key": "u1", "data": {}}.')
