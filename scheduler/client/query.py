"""Calls that read jobs."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Unpack

from scheduler.errors import InvalidArguments
from scheduler.model.checks import JobId, Key, check_count, check_id, check_key, check_name
from scheduler.model.job import Job, Page
from scheduler.model.selector import (
    Order,
    Ordering,
    Position,
    Selection,
    Selector,
    read_ordering,
    read_position,
    read_selector,
)
from scheduler.model.stats import ErrorGroup, Stats
from scheduler.runtime import Calls
from scheduler.store import error_groups, listing, query, stats
from scheduler.store.dependency_rules import parents_of
from scheduler.store.parents import snapshots
from scheduler.store.store import Store

MAX_PAGE = 1000
_PAGE = 200
_IDS_PER_PAGE = 100_000


class QueryCalls(Calls):
    async def get(
        self, id: JobId | None = None, *, name: str | None = None, key: Key | None = None
    ) -> Job | None:
        """Return one job, or None if there is none.

        Args:
            id: The job's id, or the job.
            name: With `key`, finds the newest job of that name and key. Alone, it finds only the
                name's schedule.
            key: The job's `key`, or its `unique` or debounce key.

        Raises:
            InvalidArguments: Neither `id` nor `name` was given, or the id is malformed.
        """
        if id is not None:
            selector = read_selector({"id": check_id(id), "name": name, "key": key})
        elif name is not None:
            selector = Selector(name=check_name(name), key="" if key is None else check_key(key))
        else:
            raise InvalidArguments("Say which job to get: by its id, or by name= and key=.")
        store = await self._read_store()
        document = await query.newest(store, selector)
        return (await snapshots(store, [document]))[0] if document else None

    async def jobs(
        self,
        *,
        limit: int | None = None,
        after_id: JobId | None = None,
        newest_first: bool = False,
        order: Order = "added",
        **selection: Unpack[Selection],
    ) -> AsyncIterator[Job]:
        """Iterate over the selected jobs, reading a page at a time.

        Args:
            limit: The most jobs to give. The default is all of them.
            after_id: Start after this job.
            newest_first: Reverse the order.
            order: "added", or "due" for the soonest first. With "due", jobs that have ended are
                left out unless `state` names them.
            **selection: The selectors in `Selection`. With none, all jobs are selected.

        Raises:
            InvalidArguments: A selector is unknown or wrong.
        """
        selector, ordering = read_selector(selection), read_ordering(order, newest_first)
        left = None if limit is None else check_count(limit, "limit")
        size = min(left or _PAGE, _PAGE)
        store = await self._read_store()
        after = await _position(store, after_id, ordering)
        async for page in listing.pages(store, selector, size, ordering, after):
            for job in await snapshots(store, page[:left]):
                yield job
            if left is not None and (left := left - len(page)) <= 0:
                return

    async def page(
        self,
        *,
        limit: int = 50,
        after_id: JobId | None = None,
        newest_first: bool = False,
        order: Order = "added",
        brief: bool = False,
        **selection: Unpack[Selection],
    ) -> Page:
        """Return one page of the selected jobs.

        A page holds up to 8 MB, and a search reads at most 20,000 documents for it. So a short or
        empty page may not be the last. Continue until `next_id` is None.

        Args:
            limit: The most jobs to give, up to 1,000.
            after_id: The `next_id` of the previous page.
            newest_first: Reverse the order.
            order: As for `jobs`.
            brief: Leave out `meta`, `result`, `runs`, `logs`, `parents` and `data` of over 2 kB.
            **selection: The selectors, as for `jobs`.

        Raises:
            InvalidArguments: A selector is unknown or wrong, or `limit` is out of range.
        """
        if check_count(limit, "limit") > MAX_PAGE:
            raise InvalidArguments(f"A page has at most {MAX_PAGE:,} jobs, not {limit:,}.")
        selector, ordering = read_selector(selection), read_ordering(order, newest_first)
        store = await self._read_store()
        after = await _position(store, after_id, ordering)
        rows, last = await listing.one_page(store, selector, limit, ordering, after, brief)
        return Page(await snapshots(store, rows), str(last) if last else None)

    async def parents(self, id: JobId) -> AsyncIterator[Job]:
        """Iterate over the jobs in a job's `after`, in that order.

        In a handler, pass `current_job()` to read the parents' results. Parents that were removed
        are left out.
        """
        job_id, store = check_id(id), await self._read_store()
        child = (await query.by_ids(store, [job_id], {"parents": 1, "after": 1})).get(job_id, {})
        # Once a workflow has joined jobs, `parents` also has those.
        listed = parents_of(child, "after" if "after" in child else "parents")
        for ids in query.chunks(listed, _PAGE):
            async for page in query.whole(store, Selector(), ids):
                for job in await snapshots(store, page):
                    yield job

    async def count(self, **selection: Unpack[Selection]) -> int:
        """Count the selected jobs. The selectors and the errors are as for `jobs`."""
        selector = read_selector(selection)
        return await query.count(await self._read_store(), selector)

    async def ids(
        self,
        *,
        limit: int | None = None,
        after_id: JobId | None = None,
        **selection: Unpack[Selection],
    ) -> list[str]:
        """Return the ids of the selected jobs, in the order they were added.

        To change only the jobs that you have counted, pass the ids as `id`, together with the same
        selectors. The arguments and the errors are as for `jobs`.
        """
        selector = read_selector(selection)
        after = None if after_id is None else check_id(after_id)
        size = _IDS_PER_PAGE if limit is None else min(check_count(limit, "limit"), _IDS_PER_PAGE)
        store, ids = await self._read_store(), list[str]()
        async for page in query.pages(store, selector, size, after=after, fields=query.ONLY_ID):
            ids += (str(row["_id"]) for row in page)
            if limit and len(ids) >= limit:
                break
        return ids[:limit]

    async def errors(self, **selection: Unpack[Selection]) -> list[ErrorGroup]:
        """Group the failing jobs by their kind of error, the commonest first.

        Messages that differ only in ids or numbers are of one kind. A job that waits for its next
        attempt is failing too, so pass `state="failed"` for only those that have given up. The
        selectors and the errors are as for `jobs`.
        """
        selector = read_selector(selection)
        return await error_groups.groups(await self._read_store(), selector)

    async def stats(self, *, ended: bool = True) -> dict[str, Stats]:
        """Return, for each job name, its counts by state, its oldest due job's age and its timings.

        Args:
            ended: With False, only unfinished jobs are counted and the timings are left out,
                which is quicker.
        """
        return await stats.by_name(await self._timed_store(), ended=ended)


async def _position(store: Store, after_id: JobId | None, order: Ordering) -> Position | None:
    if after_id is None:
        return None
    after = read_position(after_id)
    if not order.by_due or after.due_at:
        return after
    job = (await query.by_ids(store, [after.id], {"nextRunAt": 1})).get(after.id, {})
    if not isinstance(due_at := job.get("nextRunAt"), datetime):
        raise InvalidArguments(
            f"There is no job {after.id} with a due time. Pass a page's next_id as after_id."
        )
    return Position(due_at, after.id)
