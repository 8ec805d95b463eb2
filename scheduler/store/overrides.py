"""The limits that operators have set in place of the code's: one document for each name."""

from collections.abc import Iterable

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.model.overrides import NameLimits, Override, read_override
from scheduler.store.change import present
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

HELPER = "overrides"
OURS = {"changedAt": {"$exists": True}}
"""Leaves out the documents of another program that has a collection of this name."""
_FIELDS = ("concurrency", "globalLimit", "rateLimit")


async def save(store: Store, name: str, override: Override) -> int:
    """Set the limits that `override` has, and keep the others. Return whether any was different."""
    values = (override.concurrency, override.global_limit, override.rate_limit)
    fields, helper = present(dict(zip(_FIELDS, values, strict=True))), store.helper(HELPER)
    if await helper.find_one({"_id": name, **fields}):
        return 0
    change = {"$set": fields | {"changedAt": store.clock.now()}}
    await helper.update({"_id": name}, change, upsert=True)
    return 1


async def clear(store: Store, name: str) -> int:
    return await store.helper(HELPER).delete({"_id": name})


async def by_name(store: Store) -> dict[str, Override]:
    return read(await store.helper(HELPER).find(OURS, sort={"_id": 1}))


def read(rows: Iterable[Document]) -> dict[str, Override]:
    """A document that was edited by hand and is wrong is left out, so that it stops no poll."""
    found = {}
    for row in rows:
        try:
            found[str(row["_id"])] = read_override(NameLimits(1), *map(row.get, _FIELDS))
        except SchedulerError as error:
            log.debug("The override of %r is ignored. %s", row["_id"], error)
    return found
