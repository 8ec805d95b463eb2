"""Builds missing indexes in the background, so that a call waits only for those that it needs.

Usually all indexes exist or the collection is empty, and the build ends at once. On millions of
jobs it takes minutes. The server goes on with a build if the process that began it exits.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import Collection as Names

from scheduler.blocking import run_blocking
from scheduler.errors import Refused, Unavailable
from scheduler.logs import log
from scheduler.store.mongo.indexes import build_indexes, missing_indexes
from scheduler.store.store import Store

_BRIEF = 1.0
"""Seconds for which every call waits for a build, before the log says that it is under way."""


class _Build:
    """One try to build the missing indexes."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.ended = False
        self.error: Exception | None = None
        self.pending: set[str] | None = None
        """The indexes that cannot be used yet. It is only known for a build that is not brief."""


class IndexBuilder:
    """The builds on one connection, one at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._where = f"{store.driver.database.name}.{store.jobs.name}"
        self._build: _Build | None = None
        self._starting = threading.Lock()
        self._duplicated: list[str] = []
        self._retry_at = 0.0

    @staticmethod
    def of(store: Store) -> "IndexBuilder":
        return store.shared("index builder", lambda: IndexBuilder(store))

    @property
    def complete(self) -> bool:
        """Whether the last build has left no index missing, and no query has missed one since."""
        return self.built and not self._duplicated

    @property
    def built(self) -> bool:
        """The same, but a unique index that duplicates prevent may be missing."""
        ended = self._build is not None and self._build.ended and not self._build.error
        return ended and not self._store.driver.missed_index

    @property
    def may_start(self) -> bool:
        return (self._build is None or self._build.ended) and time.monotonic() >= self._retry_at

    def start(self) -> None:
        """Start a build if one may start. Call this only after ownership.py's check."""
        with self._starting:
            if not self.may_start:
                return
            self._build, self._store.driver.missed_index = _Build(), False
            work = self._run(self._build)
        if self._store.driver.blocking:
            threading.Thread(
                target=run_blocking, args=[work], name="scheduler-index", daemon=True
            ).start()
        else:  # A new context, because the caller's holds the caller's time limit.
            self._task = asyncio.create_task(work, context=contextvars.Context())

    async def wait_for(self, names: Names[str]) -> None:
        """Wait until these indexes can be used, but not for one that duplicates prevent.

        Raises:
            Unavailable: One of them is still being built after the operation timeout.
            SchedulerError: The build has failed.
        """
        if (build := self._build) is None:
            return
        driver, began = self._store.driver, time.monotonic()
        while not build.ended:
            if (age := time.monotonic() - build.began) > _BRIEF:
                awaited = await self._pending(build, set(names).difference(self._duplicated))
                if not awaited and build.pending is not None:
                    return
                if time.monotonic() - began > driver.timeout:
                    raise Unavailable(self._under_way(awaited))
            await driver.sleep(min(0.001 + age / 8, 0.5))
        if build.error:
            raise build.error

    def require_unique_keys(self) -> None:
        """For a write that only the `key` index keeps from adding a key again."""
        if "key" in self._duplicated:
            raise Refused(self._prevented("key"))

    async def _pending(self, build: _Build, names: set[str]) -> set[str]:
        """Those of these indexes that cannot be used yet."""
        if build.pending is None or build.pending & names:
            if (missing := await missing_indexes(self._store)) is None:
                return names  # The build has not even created the collection.
            if missing and build.pending is None:
                log.warning("%s", self._under_way(missing))
            build.pending = set(missing)
        return build.pending & names

    async def _run(self, build: _Build) -> None:
        build.error = Unavailable("The index build was stopped, because its event loop ended.")
        try:
            duplicated = await build_indexes(self._store)
        except Exception as error:
            build.error = error
            if build.pending:
                log.warning("The indexes of %s could not be built. %s", self._where, error)
        else:
            seconds = time.monotonic() - build.began
            for name in set(duplicated).difference(self._duplicated):
                log.error("%s", self._prevented(name))
            if duplicated:  # Each try reads the whole collection, so tries take 5% of the time.
                self._retry_at = time.monotonic() + max(_BRIEF, 20 * seconds)
            elif build.pending or self._duplicated:
                log.info("The indexes of %s are built, after %.0f s", self._where, seconds)
            self._duplicated, build.error = duplicated, None
        finally:
            build.ended = True

    def _under_way(self, names: Names[str]) -> str:
        return (
            f"An index build is under way on {self._where}, which takes minutes for millions of "
            f"jobs. Still missing: {', '.join(sorted(names)) or 'all'}."
        )

    def _prevented(self, name: str) -> str:
        return (
            f"The unique index {name!r} of {self._where} cannot be built, because some jobs have "
            f"the same {name}. Run scheduler check, which names the jobs to remove."
        )
