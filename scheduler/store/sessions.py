"""Writes inside a caller's transaction, through that session's own client."""

import weakref
from typing import Any

from scheduler.errors import InvalidArguments
from scheduler.store.driver import Driver
from scheduler.store.store import Store


async def join(store: Store, session: Any, *, own_client_only: bool) -> Store:
    """The same collections as `store`, in `session`."""
    ours, client = store.driver, session.client
    driver = Driver(
        client[ours.database.name],
        blocking=ours.blocking,
        timeout=ours.timeout,
        write_concern=ours.write_concern,
    )
    joined = Store(driver, store.jobs.name, store.clock)
    checked: weakref.WeakValueDictionary[int, Any]
    checked = store.shared("clients", weakref.WeakValueDictionary)
    if client is not ours.database.client and id(client) not in checked:
        if own_client_only:
            raise InvalidArguments(
                "This session is from another client than the scheduler's database. "
                "Start it from that database's client."
            )
        if not await same_collection(store, joined):
            raise InvalidArguments(
                "This session is from a client of another MongoDB than mongo_url, "
                "so no worker would see its jobs."
            )
        checked[id(client)] = client
    driver.session = session
    return joined


async def same_collection(first: Store, second: Store) -> bool:
    return await _identity(first) == await _identity(second)


async def _identity(store: Store) -> list[object]:
    driver = store.driver
    rows = await driver.rows(driver.database.list_collections, filter={"name": store.jobs.name})
    return [row["info"].get("uuid") for row in rows]
