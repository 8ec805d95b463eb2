"""Finds the caller's `atomic()` block, for the option `on_commit`."""

import asyncio
from collections.abc import Sequence
from typing import Any

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS, connections

from scheduler.model.hooks import Transaction


async def current_transaction(blocking: bool) -> Transaction | None:
    # While a loop runs, Django hides the thread's connections. But `asyncio.run` and a blocking
    # call may both be inside this thread's block.
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        found = _on_this_thread()
    finally:
        asyncio._set_running_loop(loop)
    return found if found or blocking else await sync_to_async(_on_this_thread)()


def _on_this_thread() -> Transaction | None:
    """With blocks on several databases, it is the default database's, or else the first one's."""
    opened: Sequence[Any] = connections.all(initialized_only=True)
    for connection in sorted(opened, key=lambda one: one.alias != DEFAULT_DB_ALIAS):
        if connection.vendor == "mongodb":  # It has its own atomic(), and ignores Django's.
            if connection.in_atomic_block_mongo:
                return Transaction(connection.on_commit, connection.session)
        elif connection.in_atomic_block:
            return Transaction(connection.on_commit)
    return None
