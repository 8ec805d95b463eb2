"""Writes inside a caller's transaction, through that session's own client."""

import weakref
from typing import Any

from scheduler.errors import InvalidArguments
from scheduler.store.kinds import may_create_collections
from scheduler.store.mongo.driver import Driver
from scheduler.store.mongo.ownership import ensure_expiry, uuid_of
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
        await ensure_expiry(store, "workers")  # Both clients must find this very collection.
        workers = store.helper("workers").name
        if await uuid_of(store, workers) != await uuid_of(joined, workers):
            raise InvalidArguments(
                "This session is from a client of another MongoDB than mongo_url, "
                "so no worker would see its jobs."
            )
        checked[id(client)] = client
    driver.session = session
    return joined


async def must_create_inside(store: Store, session: Any) -> bool:
    """Whether the jobs collection has to be created in the caller's transaction.

    One that is under way cannot commit to a collection that was created outside it meanwhile.
    """
    return may_create_collections(session) and await uuid_of(store, store.jobs.name) is None
