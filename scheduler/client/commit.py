"""The option `on_commit`: a write that happens only if the caller's transaction commits."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from scheduler.blocking import run_blocking
from scheduler.errors import InvalidArguments
from scheduler.model.hooks import Transaction
from scheduler.model.options import PushOptions
from scheduler.runtime import Calls

T = TypeVar("T")


class CommitCalls(Calls):
    async def _transaction(self, options: PushOptions) -> Transaction | None:
        """The transaction that a call's jobs depend on. With None, they are added at once."""
        if not options.get("on_commit"):
            return None
        if not (find := self._runtime.registry.current_transaction):
            raise InvalidArguments(
                "on_commit follows Django's atomic(), so it needs the app of scheduler.django. "
                "To add a job in a transaction of MongoDB, pass session= instead."
            )
        if transaction := await find(self._blocking):
            await self._timed_store()  # The jobs' ids and times come from the database's clock.
        return transaction

    async def _write_with(
        self, transaction: Transaction, write: Callable[[Any], Coroutine[Any, Any, T]]
    ) -> T | None:
        """Write inside the transaction and return the result, or else write after the commit.

        `write` takes a session or None, and uses the blocking driver.
        """

        async def run() -> T | None:
            if transaction.session is not None and await self._can_join(transaction.session):
                return await write(transaction.session)
            transaction.on_commit(lambda: run_blocking(write(None)))
            return None

        if self._blocking or transaction.session is None:
            return await run()
        return await asyncio.to_thread(run_blocking, run())

    async def _can_join(self, session: Any) -> bool:
        """False if the session is on another MongoDB than the jobs."""
        connections = self._runtime.connections
        try:
            await connections.in_session(await connections.store(blocking=True), session)
        except InvalidArguments:
            return False
        return True
