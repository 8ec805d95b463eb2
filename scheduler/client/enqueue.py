"""Calls that add one-off jobs."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Unpack

from bson import ObjectId

from scheduler.client.commit import CommitCalls
from scheduler.client.unawaited import must_be_awaited
from scheduler.errors import InvalidSchedule, SchedulerError
from scheduler.model.arguments import Payload, pack_by_name
from scheduler.model.batches import Items, batches
from scheduler.model.checks import check_name
from scheduler.model.context import active
from scheduler.model.job import Job
from scheduler.model.options import Debounce, JobOptions, Options, PushOptions, read_options
from scheduler.model.workflow.ids import current_step
from scheduler.store import enqueue, parents, query
from scheduler.store.documents import new_ids, read_job
from scheduler.store.mongo.driver import Document
from scheduler.when import Moment, parse_moment, place_of

Data = Mapping[str, Any]
_Batch = tuple[list[Payload], Sequence[ObjectId]]
"""Jobs' data, and their ids if those are chosen before the write."""


class EnqueueCalls(CommitCalls):
    @must_be_awaited
    async def now(self, name: str, data: Data | None = None, **options: Unpack[JobOptions]) -> Job:
        """Add a job that is due at once.

        Args:
            name: The job's name. Its handler need not be imported in this process.
            data: The handler's arguments, by name.
            **options: `priority`, `retry`, `timeout`, `expires`, `timezone`, `meta`, `after`,
                `run_if`, `skip_days`, `session`, `on_commit`, `replace`, and one of `unique`, `key`
                and `debounce`. See `JobOptions`.

        Returns:
            The job. If its key was in use, that is the existing job, and `created` is False.

        Raises:
            InvalidArguments: The data or an option is wrong.
            Unavailable: MongoDB did not answer in time. The job may or may not be stored.
        """
        return await self._add(None, name, data, options)

    @must_be_awaited
    async def schedule(
        self, when: Moment, name: str, data: Data | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Add a job that is due at a later time.

        Args:
            when: A datetime, a duration from now, or a phrase such as "in 20 minutes" or "tomorrow
                at 9am".
            name: The job's name. Its handler need not be imported in this process.
            data: The handler's arguments, by name.
            **options: `priority`, `retry`, `timeout`, `expires`, `timezone`, `meta`, `after`,
                `run_if`, `skip_days`, `session`, `on_commit`, `replace`, and one of `unique`, `key`
                and `debounce`. See `JobOptions`.

        Returns:
            The job. If its key was in use, that is the existing job, and `created` is False.

        Raises:
            InvalidSchedule: `when` or `timezone` cannot be read.
            InvalidArguments: The data or an option is wrong.
            Unavailable: MongoDB did not answer in time. The job may or may not be stored.
        """
        if when is None:
            raise InvalidSchedule("The time is None. To run a job at once, call now().")
        return await self._add(when, name, data, options)

    @must_be_awaited
    async def push(
        self, name: str, items: Items[Data], **options: Unpack[PushOptions]
    ) -> list[str]:
        """Add one job for each item, in bulk and in order.

        Args:
            name: The jobs' name.
            items: Each job's data. Any iterable or async iterable, read 1,000 items or 8 MB at a
                time. A list is checked whole before anything is stored.
            **options: `priority`, `retry`, `timeout`, `expires`, `timezone`, `meta`, `after`,
                `run_if`, `skip_days`, `session` and `on_commit`. See `PushOptions`.

        Returns:
            The ids of the jobs.

        Raises:
            InvalidArguments: An item or an option is wrong. This and any other error says how many
                jobs were added, and has their ids in `stored`.
        """
        name = check_name(name)
        checked = self._with_ambient_meta(read_options(options, PushOptions.__optional_keys__))
        self._due(None, checked, self._runtime.clock.now())  # Refuse bad skip_days at once.
        packed = batches(items, self._packer(name), lambda payload: payload)
        numbered = ((batch, _ids_in_step(name, len(batch))) async for batch in packed)
        if not (transaction := await self._transaction(options)):
            return await self._store_many(name, checked, numbered, options.get("session"))
        try:
            ready = [(batch, ids or self._new_ids(len(batch))) async for batch, ids in numbered]
        except Exception as error:
            _report_stored(error, [], 0)
            raise
        write = partial(self._blocking_calls._store_many, name, checked, _each(ready))
        await self._write_with(transaction, write)
        return [str(id) for _, ids in ready for id in ids]

    async def _store_many(
        self, name: str, checked: Options, numbered: AsyncIterable[_Batch], session: Any
    ) -> list[str]:
        runtime, unconfirmed = self._runtime, 0
        ids: list[str] = []
        try:
            async for batch, given_ids in numbered:
                store = await self._write_store(session, needs=())
                if checked.after and not ids:
                    await parents.check_parents(store, checked.after, runtime.check_kept)
                priority = await self._priority_of(name)
                now = runtime.clock.now()
                at = self._due(None, checked, now)
                common = enqueue.template(name, checked, priority, now, at)
                documents = enqueue.new_jobs(store, common, batch, given_ids)
                added = await query.by_ids(store, given_ids, {"_id": 1}) if given_ids else {}
                unconfirmed = len(documents)
                if (
                    new := [one for one in documents if one["_id"] not in added]
                    if added
                    else documents
                ):
                    await enqueue.add_many(store, new)
                unconfirmed = 0
                ids += [document["_id"].binary.hex() for document in documents]
                if checked.has_dependencies:
                    await self._resolve_dependencies(
                        store, [document["_id"] for document in documents]
                    )
                runtime.wake(name, at)
        except Exception as error:
            _report_stored(error, ids, unconfirmed)
            raise
        return ids

    async def _add(
        self,
        when: Moment | None,
        name: str,
        data: Data | None,
        options: JobOptions,
        id: ObjectId | None = None,
    ) -> Job:
        runtime, name = self._runtime, check_name(name)
        checked = self._with_ambient_meta(read_options(options, JobOptions.__optional_keys__))
        if checked.skip_days and not checked.timezone:
            checked = replace(checked, timezone=place_of(when))
        payload = self._packer(name)(data)
        ids, debounce = [id] if id else _ids_in_step(name, 1), options.get("debounce")
        if when is not None and runtime.clock.stale:  # Refuse a bad time before connecting.
            self._due(when, checked, runtime.clock.now())
        if not (transaction := await self._transaction(options)):
            session = options.get("session")
            return await self._store_one(name, checked, payload, when, ids, debounce, session)
        now, ids = runtime.clock.now(), ids or self._new_ids(1)
        at = self._due(when, checked, now)
        common = await self._template(name, checked, now, at)
        planned = enqueue.as_stored({"_id": ids[0], **common, **enqueue.payload_fields(payload)})
        when = None if when is None else at
        store_one = self._blocking_calls._store_one
        write = partial(store_one, name, checked, payload, when, ids, debounce)
        return await self._write_with(transaction, write) or read_job(planned, created=True)

    async def _store_one(
        self,
        name: str,
        checked: Options,
        payload: Payload,
        when: Moment | None,
        ids: Sequence[ObjectId],
        debounce: Debounce | None,
        session: Any,
    ) -> Job:
        runtime = self._runtime
        store = await self._write_store(session, ["key"] if checked.key else ())
        if ids and (added := await query.by_ids(store, ids)):
            return (await parents.snapshots(store, [added[ids[0]]], created=True))[0]
        if checked.after:
            await parents.check_parents(store, checked.after, runtime.check_kept)
        now = runtime.clock.now()
        at = self._due(when, checked, now)
        common = await self._template(name, checked, now, at)
        (document,) = enqueue.new_jobs(store, common, [payload], ids)
        if debounce:
            defaults = await runtime.expiry_defaults(await self._read_store(), name)
            result = await enqueue.add_debounced(store, document, debounce, defaults)
        elif checked.replace:
            result = await enqueue.add_or_replace(store, document)
            if "tendAt" in result:
                await self._resolve_dependencies(store, [result["_id"]], with_descendants=True)
        elif checked.key:
            if checked.key_scope == "unique":
                defaults = await runtime.expiry_defaults(await self._read_store(), name)
                result = await enqueue.add_unique(store, document, defaults)
            else:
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
        is_new_child = created and checked.has_dependencies
        if is_new_child and await self._resolve_dependencies(store, [result["_id"]]):
            result = (await query.by_ids(store, [result["_id"]])).get(result["_id"], result)
        (job,) = await parents.snapshots(store, [result], created=created)
        runtime.wake(name, job.next_run_at or at)
        return job

    async def _template(self, name: str, options: Options, now: datetime, at: datetime) -> Document:
        priority = await self._priority_of(name)
        if options.key_scope == "key":
            await self._runtime.check_kept(await self._read_store(), name, "key=")
        return enqueue.template(name, options, priority, now, at)

    def _due(self, when: Moment | None, options: Options, now: datetime) -> datetime:
        zone = options.timezone or self._runtime.settings.timezone
        at = now if when is None else parse_moment(when, now=now, timezone=zone)
        if not options.skip_days:
            return at
        at = options.skip_days.next_allowed(at, zone)
        # A job whose time has passed would run today, which may be skipped too.
        if at < now and (allowed := options.skip_days.next_allowed(now, zone)) > now:
            return allowed
        return at

    def _new_ids(self, count: int) -> list[ObjectId]:
        return list(new_ids(self._runtime.clock, count))

    @property
    def _blocking_calls(self) -> "EnqueueCalls":
        return EnqueueCalls(self._runtime, blocking=True)

    def _with_ambient_meta(self, options: Options) -> Options:
        """Add what the caller's context gives to `meta`, such as the current trace.

        Schedules do not get this, because a new `meta` would make each declaration an edit.
        """
        if (ambient := self._runtime.registry.ambient_meta) and (more := ambient()):
            return replace(options, meta=(options.meta or {}) | more)
        return options

    async def _priority_of(self, name: str) -> int | None:
        if spec := self._runtime.registry.specs.get(name):
            return spec.priority
        return await self._runtime.published_priority(await self._read_store(), name)

    def _packer(self, name: str) -> Callable[..., Payload]:
        """The function that encodes a job's data. It checks the data if the handler is known."""
        registry = self._runtime.registry
        spec = registry.specs.get(name)
        return spec.arguments.pack if spec else partial(pack_by_name, registry.keyring)


def _ids_in_step(name: str, count: int) -> Sequence[ObjectId]:
    """Inside a workflow's step, the ids for new jobs. If the step repeats, it finds its jobs."""
    step = current_step.get()
    return step.take(name, count) if step else ()


async def _each(ready: Iterable[_Batch]) -> AsyncIterator[_Batch]:
    for batch in ready:
        yield batch


def _report_stored(error: Exception, ids: list[str], unconfirmed: int) -> None:
    note = f"The first {len(ids)} items were stored." if ids else "No item was stored."
    if unconfirmed:
        note = f"The first {len(ids)} items were stored, and the next {unconfirmed} may have been."
    vars(error)["stored"] = ids
    if isinstance(error, SchedulerError):
        error.args = (f"{error} {note}",)
    else:
        error.add_note(note)
