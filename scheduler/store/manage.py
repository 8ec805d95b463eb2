"""What each managing call does to a job. A locked job only records the wish, for its holder."""

from datetime import datetime

from scheduler.model.job import UNFINISHED, State
from scheduler.model.selector import Selector
from scheduler.store import definitions
from scheduler.store.change import Change, end_fields, removal
from scheduler.store.edit import edit
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store


async def cancel(store: Store, selector: Selector, keep: definitions.KeepOf) -> int:
    def decide(job: Document) -> Change | None:
        if job["state"] == State.RUNNING:
            if job.get("ending") in ("cancel", "remove"):
                return None
            return Change({"ending": "cancel", "retired": None})
        return Change(
            end_fields(job, State.CANCELLED, store.clock.now(), keep(str(job.get("name"))))
        )

    return await edit(store, selector, UNFINISHED, decide)


async def remove(store: Store, selector: Selector) -> int:
    def decide(job: Document) -> Change | None:
        if job["state"] == State.RUNNING:
            return (
                None
                if job.get("ending") == "remove"
                else Change({"ending": "remove", "retired": None})
            )
        return None if job.get("removing") else removal(job, store.clock.now())

    return await edit(store, selector, tuple(State), decide)


async def set_disabled(store: Store, selector: Selector, disabled: bool) -> int:
    def decide(job: Document) -> Change | None:
        if (job.get("disabled") is not None) == disabled:
            return None
        return Change({"disabled": disabled or None})

    return await edit(store, selector, UNFINISHED, decide)


async def reschedule(store: Store, selector: Selector, at: datetime) -> int:
    def decide(job: Document) -> Change | None:
        if job.get("ending"):
            return None
        return Change({"movedTo" if job["state"] == State.RUNNING else "nextRunAt": at})

    return await edit(store, selector, UNFINISHED, decide)


async def settle_priority(store: Store, name: str, priority: int) -> None:
    """Give its priority to the jobs that were scheduled before any worker had defined `name`."""
    fields = {"priority": priority, "priorityPending": None}
    only = {"priorityPending": True}
    await edit(store, Selector(name=name), UNFINISHED, lambda _: Change(dict(fields)), only)
