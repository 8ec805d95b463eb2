"""What workers publish about their definitions, for processes that do not import them."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import NamedTuple

from pymongo import UpdateOne

from scheduler.model.registry import Spec
from scheduler.store.store import Store

KeepOf = Callable[[str], timedelta | None]


class Published(NamedTuple):
    priority: int
    keep: timedelta | None
    limits: str | None


async def publish(store: Store, specs: Iterable[Spec]) -> None:
    operations = [
        UpdateOne(
            {"_id": spec.name},
            {
                "$set": {
                    "priority": spec.priority,
                    "keep": None if spec.keep is None else spec.keep.total_seconds(),
                    "limits": spec.limits and str(spec.limits),
                }
            },
            upsert=True,
        )
        for spec in specs
    ]
    if operations:
        await store.helper("definitions").bulk(operations)


async def published(store: Store, name: str | None = None) -> dict[str, Published]:
    rows = await store.helper("definitions").find({} if name is None else {"_id": name})
    return {
        row["_id"]: Published(
            row["priority"],
            None if row["keep"] is None else timedelta(seconds=row["keep"]),
            row["limits"],
        )
        for row in rows
    }


async def keep_of(store: Store, specs: Mapping[str, Spec], default: timedelta | None) -> KeepOf:
    """How long ended jobs stay: by the definition here, else the published one, else `default`."""
    known = {name: entry.keep for name, entry in (await published(store)).items()}
    known |= {name: spec.keep for name, spec in specs.items()}
    return lambda name: known.get(name, default)


async def unsettled(store: Store) -> list[str]:
    """The names whose earliest jobs may not have their definition's priority yet."""
    return await store.helper("definitions").distinct("_id", {"settled": None})


async def mark_settled(store: Store, names: list[str]) -> None:
    which = {"_id": {"$in": names}, "settled": None}
    await store.helper("definitions").update_many(which, {"$set": {"settled": True}})
