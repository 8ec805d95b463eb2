"""Calls that add jobs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from scheduler.errors import InvalidArguments, InvalidSchedule, SchedulerError
from scheduler.model.arguments import Payload, pack_by_name
from scheduler.model.batches import Items, batches
from scheduler.model.checks import Key, check_key, check_keywords, check_name
from scheduler.model.context import active
from scheduler.model.encryption import new_nonce
from scheduler.model.job import Job
from scheduler.model.options import JobOptions, Options, PushOptions, read_options
from scheduler.model.recurring import (
    Declaration,
    Every,
    EveryOptions,
    ScheduleOptions,
    read_declaration,
)
from scheduler.runtime import Calls
from scheduler.store import dependencies, enqueue, query, recurring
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
        runtime, name = self._runtime, check_name(name)
        payload = self._pack_for_schedule(name, options.get("key"), data)
        schedule = read_declaration(when, name, payload, options, runtime.settings.timezone)
        store = await self._write_store(options.get("session"))
        declared = await recurring.declare(store, schedule, await self._priority_of(name))
        if declared.replaced_data and not schedule.key:
            runtime.registry.warn_once(
                f"every() has replaced the data of the schedule {name!r}, since a name has one "
                "schedule for each key. For a schedule beside that one, pass the option key=."
            )
        job = read_job(declared.document, created=declared.created)
        if job.next_run_at:
            runtime.wake(name, job.next_run_at)
        return job

    async def every_many(
        self, when: Every, name: str, items: Items[Keyed], **options: Unpack[ScheduleOptions]
    ) -> int:
        """Declare a schedule for each item, in bulk, and return how many are new.

        An item is `(key, data)`, or a dict with `key` and any of `data`, `when` and the options.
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

    async def push(
        self, name: str, items: Items[Data], **options: Unpack[PushOptions]
    ) -> list[str]:
        """Add a job for each item, in order, and return their ids.

        If it fails partway, the error says how many were added, and has their ids in `stored`.
        """
        runtime, name = self._runtime, check_name(name)
        checked = self._in_context(read_options(options, PushOptions.__optional_keys__))
        ids: list[str] = []
        unsure = 0
        try:
            async for batch in batches(items, self._packer(name), lambda payload: payload):
                store = await self._write_store(options.get("session"))
                if checked.after and not ids:
                    await dependencies.check_parents(store, checked.after)
                priority = await self._priority_of(name)
                now = runtime.clock.now()
                common = enqueue.template(name, checked, priority, now, now)
                documents = enqueue.new_jobs(store, common, batch)
                unsure = len(documents)
                await enqueue.add_many(store, documents)
                unsure = 0
                ids += [document["_id"].binary.hex() for document in documents]
                if checked.after:
                    await self._resolve_dependencies(
                        store, [document["_id"] for document in documents]
                    )
                runtime.wake(name, now)
        except Exception as error:
            _tell_stored(error, ids, unsure)
            raise
        return ids

    async def _add(
        self, when: Moment | None, name: str, data: Data | None, options: JobOptions
    ) -> Job:
        runtime, name = self._runtime, check_name(name)
        checked = self._in_context(read_options(options, JobOptions.__optional_keys__))
        payload = self._packer(name)(data)
        zone = checked.timezone or runtime.settings.timezone
        if when is not None and runtime.clock.stale:  # Refuse a bad time before any connecting.
            parse_moment(when, now=runtime.clock.now(), timezone=zone)
        store = await self._write_store(options.get("session"))
        if checked.after:
            await dependencies.check_parents(store, checked.after)
        now = runtime.clock.now()
        at = now if when is None else parse_moment(when, now=now, timezone=zone)
        priority = await self._priority_of(name)
        common = enqueue.template(name, checked, priority, now, at)
        (document,) = enqueue.new_jobs(store, common, [payload])
        if debounce := options.get("debounce"):
            result = await enqueue.add_debounced(store, document, debounce)
        elif checked.key:
            result = await enqueue.add_once(store, document)
            if (running := active.get()) and running.locked.id == result["_id"]:
                runtime.registry.warn_once(
                    f"The job {name!r} added itself with its own key, so nothing was added. "
                    "To run it again later, raise Snooze(delay), or make it a schedule with every."
                )
        else:
            await enqueue.add(store, document)
            result = enqueue.as_stored(document)
        created = result["_id"] == document["_id"]
        if checked.after and created and await self._resolve_dependencies(store, [result["_id"]]):
            result = (await query.by_ids(store, [result["_id"]])).get(result["_id"], result)
        job = read_job(result, created=created)
        runtime.wake(name, job.next_run_at or at)
        return job

    def _in_context(self, options: Options) -> Options:
        """Not for a schedule, where a new `meta` would make each declaration an edit."""
        if (ambient := self._runtime.registry.ambient_meta) and (more := ambient()):
            return replace(options, meta=(options.meta or {}) | more)
        return options

    async def _priority_of(self, name: str) -> int | None:
        if spec := self._runtime.registry.specs.get(name):
            return spec.priority
        return await self._runtime.priority_of(await self._read_store(), name)

    def _packer(self, name: str) -> Callable[..., Payload]:
        """Arguments are checked against the handler wherever it is known."""
        registry = self._runtime.registry
        spec = registry.specs.get(name)
        return spec.arguments.pack if spec else partial(pack_by_name, registry.keyring)

    def _pack_for_schedule(self, name: str, key: object, data: object) -> Payload:
        """Its secrets are encrypted to the same bytes each time, so a repeated call is no edit."""
        text = "" if key is None else check_key(key)
        return self._packer(name)(data, new_nonce(f"{name}\0{text}"))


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
