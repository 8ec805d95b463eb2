"""What all servers of a dashboard must know: ended sessions, and requests that may be repeated."""

from datetime import datetime

from bson import ObjectId

from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.ownership import ensure_expiry
from scheduler.store.store import Store

HELPER = "web"


class WebRecords:
    """The records on one connection. Each expires by itself."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._indexed = False

    @staticmethod
    def of(store: Store) -> "WebRecords":
        return store.shared("web records", lambda: WebRecords(store))

    async def end_session(self, session: str, until: datetime) -> None:
        await self._insert_once("session", session, {"expiresAt": until})

    async def has_ended(self, session: str) -> bool:
        return await self._store.helper(HELPER).find_one({"_id": f"session {session}"}) is not None

    async def job_id_for(self, request: str, new_id: ObjectId, until: datetime) -> ObjectId:
        """The id for a request's job: `new_id` the first time, and the same id on each repeat."""
        record = await self._insert_once("request", request, {"jobId": new_id, "expiresAt": until})
        return ObjectId(record["jobId"])

    async def _insert_once(self, kind: str, name: str, fields: Document) -> Document:
        if not self._indexed:
            await ensure_expiry(self._store, HELPER)
            self._indexed = True
        which, new = {"_id": f"{kind} {name}"}, {"$setOnInsert": {"kind": kind, **fields}}
        return await self._store.helper(HELPER).update(which, new, upsert=True) or fields
