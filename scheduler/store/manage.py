"""What each managing call does to a job. A locked job only records the wish, for its holder."""

from scheduler.job import UNFINISHED, State
from scheduler.selector import Selector
from scheduler.store import catalog
from scheduler.store.change import Change, end_fields
from scheduler.store.driver import Document
from scheduler.store.edit import edit
from scheduler.store.store import Store


async def cancel(store: Store, selector: Selector, keep: catalog.KeepOf) -> int:
    def decide(job: Document) -> Change | None:
        if job["state"] == State.RUNNING:
            return None if job.get("ending") else Change({"ending": "cancel"})
        return Change(end_fields(State.CANCELLED, store.clock.now(), keep(job["name"])))

    return await edit(store, selector, UNFINISHED, decide)


async def settle_priority(store: Store, name: str, priority: int) -> None:
    """Give its priority to the jobs that were scheduled before any worker had defined `name`."""
    pending = Selector(name=name, where={"priorityPending": True})
    fields = {"priority": priority, "priorityPending": None}
    await edit(store, pending, UNFINISHED, lambda _: Change(dict(fields)))
