"""Calls that read jobs."""

from collections.abc import AsyncIterator
from typing import Unpack

from scheduler.errors import InvalidArguments
from scheduler.model.checks import JobId, Key, check_count, check_id, check_key, check_name
from scheduler.model.job import Job, Page
from scheduler.model.selector import Selection, Selector, read_selector
from scheduler.model.stats import Stats
from scheduler.runtime import Calls
from scheduler.store import query, stats
from scheduler.store.dependency_rules import parents_of
from scheduler.store.parents import snapshots

MAX_PAGE = 1000
_PAGE = 200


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
            selector = read_selector({"id": id, "name": name, "key": key})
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
        **selection: Unpack[Selection],
    ) -> AsyncIterator[Job]:
        """Iterate over the selected jobs in the order they were added, reading a page at a time.

        Args:
            limit: The most jobs to give. The default is all of them.
            after_id: Start after this job.
            newest_first: Reverse the order.
            **selection: Any of `id`, `name`, `key`, `state`, `data`, `failing`, `recurring` and
                `where`. See `Selection`. With none, all jobs are selected.

        Raises:
            InvalidArguments: A selector is unknown or wrong.
        """
        selector = read_selector(selection)
        after = None if after_id is None else check_id(after_id)
        left = None if limit is None else check_count(limit, "limit")
        size = min(left or _PAGE, _PAGE)
        store = await self._read_store()
        async for page in query.pages(store, selector, size, after=after, reverse=newest_first):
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
        brief: bool = False,
        **selection: Unpack[Selection],
    ) -> Page:
        """Return one page of the selected jobs, reading at most 20,000 documents.

        A search may therefore give a short or empty page that is not the last. Continue until
        `next_id` is None.

        Args:
            limit: The most jobs to give, up to 1,000.
            after_id: The `next_id` of the previous page.
            newest_first: Reverse the order.
            brief: Leave out `meta`, `result`, `runs`, `logs`, `parents` and `data` of over 2 kB.
            **selection: The selectors, as for `jobs`.

        Raises:
            InvalidArguments: A selector is unknown or wrong, or `limit` is out of range.
        """
        if check_count(limit, "limit") > MAX_PAGE:
            raise InvalidArguments(f"A page has at most {MAX_PAGE:,} jobs, not {limit:,}.")
        selector = read_selector(selection)
        after = None if after_id is None else check_id(after_id)
        store = await self._read_store()
        rows, last = await query.one_page(store, selector, limit, after, newest_first, brief)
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
            found = await query.by_ids(store, ids)
            for job in await snapshots(store, [found[one] for one in ids if one in found]):
                yield job

    async def count(self, **selection: Unpack[Selection]) -> int:
        """Count the selected jobs. The selectors and the errors are as for `jobs`."""
        selector = read_selector(selection)
        return await query.count(await self._read_store(), selector)

    async def stats(self, *, ended: bool = True) -> dict[str, Stats]:
        """Return, for each job name, its counts by state, its oldest due job's age and its timings.

        Args:
            ended: With False, only unfinished jobs are counted and the timings are left out,
                which is quicker.
        """
        return await stats.by_name(await self._timed_store(), ended=ended)
