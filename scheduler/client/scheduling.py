"""Calls that add jobs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from scheduler.arguments import encode_data
from scheduler.checks import Key, check_key, check_keywords, check_name
from scheduler.client.batches import Items, batches
from scheduler.client.core import Calls
from scheduler.declaration import Declaration, EveryOptions, ScheduleOptions, read_declaration
from scheduler.errors import InvalidArguments, InvalidSchedule, SchedulerError
from scheduler.job import Job
from scheduler.options import JobOptions, Options, PushOptions, read_options
from scheduler.repeat import Every
from scheduler.store import debouncing, declare, enqueue, family, query
from scheduler.store.documents import read_job
from scheduler.when import Moment, parse_moment

Data = Mapping[str, Any]
Keyed = tuple[Key, Data | None] | Mapping[str, Any]


class Scheduling(Calls):
    async def now(self, name: str, data: Data | None = None, **options: Unpack[JobOptions]) -> Job:
        """Add a job that is due at once."""
        return await self._add(None, name, data, options)

    async def schedule(
        self, when: Moment, name: str, data: Data | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Add a job that is due at a moment, such as "in 20 minutes" or "tomorrow at 9am"."""
        if when is None:
            raise InvalidSchedule("The time is None. To run a job at once, call now().")
        return await self._add(when, name, data, options)

    async def every(
        self, when: Every, name: str, data: Data | None = None, **options: Unpack[EveryOptions]
    ) -> Job:
        """Run a job on a schedule. There is one for each name and key, whoever declares it."""
        core, name = self._core, check_name(name)
        stored = self._encoder(name)(data)
        schedule = read_declaration(when, name, stored, options, core.settings.timezone)
        store = await self._writer(options.get("session"))
        priority = await self._priority_of(name)
        document, created = await declare.declare(store, schedule, priority)
        job = read_job(document, created=created)
        if job.next_run_at:
            core.wake(name, job.next_run_at)
        return job

    async def every_many(
        self, when: Every, name: str, items: Items[Keyed], **options: Unpack[ScheduleOptions]
    ) -> int:
        """Declare a schedule for each item, in bulk, and return how many are new.

        An item is `(key, data)`, or a dict with `key` and any of `data`, `when` and the options.
        """
        core, name = self._core, check_name(name)
        check_keywords(options, ScheduleOptions.__optional_keys__)
        zone, encode = core.settings.timezone, self._encoder(name)
        shared = read_declaration(when, name, {}, options, zone)

        def prepare(item: Keyed) -> Declaration:
            own = _own_options(item)
            key, data = check_key(own.pop("key", None)), encode(own.pop("data", None))
            one = shared
            if own:
                one = read_declaration(own.pop("when", when), name, {}, {**options, **own}, zone)
            return Declaration(name, key, data, one.options, one.timing)

        created = 0
        async for batch in batches(items, prepare, lambda schedule: schedule.data):
            store = await self._writer(options.get("session"))
            created += await declare.declare_many(store, batch, await self._priority_of(name))
            core.wake(name, core.clock.now())
        return created

    async def push(
        self, name: str, items: Items[Data], **options: Unpack[PushOptions]
    ) -> list[str]:
        """Add a job for each item, in order, and return their ids.

        If it fails partway, the error says how many were added, and has their ids in `stored`.
        """
        core, name = self._core, check_name(name)
        checked = self._in_context(read_options(options, PushOptions.__optional_keys__))
        ids: list[str] = []
        unsure = 0
        try:
            async for batch in batches(items, self._encoder(name), lambda data: data):
                store = await self._writer(options.get("session"))
                if checked.after and not ids:
                    await family.check_parents(store, checked.after)
                priority = await self._priority_of(name)
                now = core.clock.now()
                common = enqueue.template(name, checked, priority, now, now)
                documents = enqueue.new_jobs(store, common, batch)
                unsure = len(documents)
                await enqueue.add_many(store, documents)
                unsure = 0
                ids += [document["_id"].binary.hex() for document in documents]
                if checked.after:
                    await self._tend(store, [document["_id"] for document in documents])
                core.wake(name, now)
        except Exception as error:
            _tell_stored(error, ids, unsure)
            raise
        return ids

    async def _add(
        self, when: Moment | None, name: str, data: Data | None, options: JobOptions
    ) -> Job:
        core, name = self._core, check_name(name)
        checked = self._in_context(read_options(options, JobOptions.__optional_keys__))
        stored = self._encoder(name)(data)
        zone = checked.timezone or core.settings.timezone
        if when is not None and core.clock.stale:  # Refuse a bad time before any connecting.
            parse_moment(when, now=core.clock.now(), timezone=zone)
        store = await self._writer(options.get("session"))
        if checked.after:
            await family.check_parents(store, checked.after)
        now = core.clock.now()
        at = now if when is None else parse_moment(when, now=now, timezone=zone)
        priority = await self._priority_of(name)
        common = enqueue.template(name, checked, priority, now, at)
        (document,) = enqueue.new_jobs(store, common, [stored])
        if debounce := options.get("debounce"):
            result = await debouncing.add_debounced(store, document, debounce)
        elif checked.key:
            result = await enqueue.add_once(store, document)
        else:
            await enqueue.add(store, document)
            result = enqueue.as_stored(document)
        created = result["_id"] == document["_id"]
        if checked.after and created and await self._tend(store, [result["_id"]]):
            result = (await query.by_ids(store, [result["_id"]])).get(result["_id"], result)
        job = read_job(result, created=created)
        core.wake(name, job.next_run_at or at)
        return job

    def _in_context(self, options: Options) -> Options:
        """Not for a schedule, where a new `meta` would make each declaration an edit."""
        if (ambient := self._core.registry.ambient_meta) and (more := ambient()):
            return replace(options, meta=(options.meta or {}) | more)
        return options

    async def _priority_of(self, name: str) -> int | None:
        return await self._core.priority_of(await self._reader(), name)

    def _encoder(self, name: str) -> Callable[[object], dict[str, Any]]:
        """Arguments are checked against the handler wherever it is known."""
        spec = self._core.registry.specs.get(name)
        return spec.arguments.store if spec else encode_data


def _own_options(item: object) -> dict[str, Any]:
    match item:
        case Mapping():
            return dict(item)
        case (key, data):
            return {"key": key, "data": data}
    raise InvalidArguments('An item is (key, data), or a dict such as {"key": "u1", "data": {}}.')


def _tell_stored(error: Exception, ids: list[str], unsure: int) -> None:
    note = f"The first {len(ids)} items were stored." if ids else "No item was stored."
    if unsure:
        note = f"The first {len(ids)} items were stored, and the next {unsure} may have been."
    vars(error)["stored"] = ids
    if isinstance(error, SchedulerError):
        error.args = (f"{error} {note}",)
    else:
        error.add_note(note)
