"""Calls that look at jobs."""

from collections.abc import AsyncIterator
from typing import Unpack

from scheduler.errors import InvalidArguments
from scheduler.model.checks import JobId, Key, check_count, check_id, check_key, check_name
from scheduler.model.job import Job, Page
from scheduler.model.selector import Selection, Selector, read_selector
from scheduler.model.stats import Stats
from scheduler.runtime import Calls
from scheduler.store import query, stats
from scheduler.store.dependencies import parents_of
from scheduler.store.documents import read_job

MAX_PAGE = 1000
_PAGE = 200


class Querying(Calls):
    async def get(
        self, id: JobId | None = None, *, name: str | None = None, key: Key | None = None
    ) -> Job | None:
        """One job: by id, or the newest of a name and key. A name alone finds its schedule."""
        if id is not None:
            selector = read_selector({"id": id, "name": name, "key": key})
        elif name is not None:
            selector = Selector(name=check_name(name), key="" if key is None else check_key(key))
        else:
            raise InvalidArguments("Say which job to get: by its id, or by name= and key=.")
        document = await query.newest(await self._read_store(), selector)
        return read_job(document) if document else None

    async def jobs(
        self,
        *,
        limit: int | None = None,
        after_id: JobId | None = None,
        newest_first: bool = False,
        **selection: Unpack[Selection],
    ) -> AsyncIterator[Job]:
        """The selected jobs in the order they were added, read a page at a time."""
        selector = read_selector(selection)
        after = None if after_id is None else check_id(after_id)
        left = None if limit is None else check_count(limit, "limit")
        size = min(left or _PAGE, _PAGE)
        store = await self._read_store()
        async for page in query.pages(store, selector, size, after=after, reverse=newest_first):
            for document in page[:left]:
                yield read_job(document)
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
        """One page of `jobs`, at a bounded cost: a search may give few jobs and a `next_id`.

        With `brief`, snapshots lack meta, result, runs, logs, parents and data of over 2 kB.
        """
        if check_count(limit, "limit") > MAX_PAGE:
            raise InvalidArguments(f"A page has at most {MAX_PAGE:,} jobs, not {limit:,}.")
        selector = read_selector(selection)
        after = None if after_id is None else check_id(after_id)
        store = await self._read_store()
        rows, last = await query.one_page(store, selector, limit, after, newest_first, brief)
        return Page([read_job(row) for row in rows], str(last) if last else None)

    async def parents(self, id: JobId) -> AsyncIterator[Job]:
        """The jobs in a job's `after`, in that order. Pass `current_job()` for their results."""
        job_id, store = check_id(id), await self._read_store()
        child = (await query.by_ids(store, [job_id], {"parents": 1})).get(job_id, {})
        for ids in query.chunks(parents_of(child), _PAGE):
            found = await query.by_ids(store, ids)
            for one in ids:
                if one in found:
                    yield read_job(found[one])

    async def count(self, **selection: Unpack[Selection]) -> int:
        """How many jobs are selected."""
        selector = read_selector(selection)
        return await query.count(await self._read_store(), selector)

    async def stats(self, *, ended: bool = True) -> dict[str, Stats]:
        """For each name, its counts by state and the age of its oldest due job.

        Without `ended`, jobs that have ended count as 0 and cost nothing.
        """
        return await stats.by_name(await self._timed_store(), ended=ended)
