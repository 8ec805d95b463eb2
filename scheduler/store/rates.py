"""The token buckets of rates: one document for each rate and key, in a helper collection."""

import time
from collections.abc import Collection
from datetime import UTC, datetime

from bson import ObjectId

from scheduler.model.limits import Rate
from scheduler.model.token_bucket import Delays, Permit, TokenBucket
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.errors import Duplicate
from scheduler.store.store import Store

HELPER = "rates"
_MAX_REMEMBERED = 1000


class Buckets:
    """Reads and writes token buckets.

    A write matches only if the bucket's `rev` is unchanged. So it can begin from the document as it
    was last seen, and needs a read only if another process has written since.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rates = store.helper(HELPER)
        self._seen: dict[str, Document] = {}

    async def read(self, ids: Collection[str], rate: Rate) -> dict[str, TokenBucket]:
        before = {id: self._seen.get(id) for id in ids}
        rows = {row["_id"]: row for row in await self._rates.find({"_id": {"$in": list(ids)}})}
        for id in ids:
            if (seen := self._seen.get(id)) and seen is not before[id]:
                rows[id] = seen  # This process has written meanwhile, perhaps after the read.
            self._remember(id, rows.setdefault(id, {}))
        return {id: self._bucket(rows[id], rate) for id in ids}

    async def take(
        self, id: str, rate: Rate, count: int, delays: Delays, unused: list[Permit]
    ) -> tuple[list[Permit], float]:
        """Take up to `count` permits. Also return when the next one after them opens."""
        row = self._seen.get(id)
        while True:
            if just_read := row is None:
                row = await self._rates.find_one({"_id": id})
            bucket = self._bucket(row := row or {}, rate)
            bucket.refund(unused)
            permits = bucket.take(count, delays)
            if await self._write(id, row, bucket) if permits else just_read:
                return permits, bucket.opens
            row = None

    async def _write(self, id: str, row: Document, bucket: TokenBucket) -> bool:
        """Replace `row`. Return False if another process has done so first."""
        expiry = datetime.fromtimestamp(bucket.entries[-1][0] + 1, UTC)
        fields = {"entries": bucket.entries, "rev": ObjectId(), "expiresAt": expiry}
        unchanged, sent = {"_id": id, "rev": row.get("rev")}, time.monotonic()
        try:
            await self._rates.update_one(unchanged, {"$set": fields}, upsert=True)
        except Duplicate:
            return False
        self._store.driver.latency.write.add(time.monotonic() - sent)
        self._remember(id, fields)
        return True

    def _bucket(self, row: Document, rate: Rate) -> TokenBucket:
        return TokenBucket(rate, row.get("entries", ()), self._store.clock.timestamp())

    def _remember(self, id: str, row: Document) -> None:
        if len(self._seen) >= _MAX_REMEMBERED:
            self._seen.clear()
        self._seen[id] = row
