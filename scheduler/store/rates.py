"""The ledgers of rates, one document each."""

from collections.abc import Collection
from datetime import UTC, datetime

from bson import ObjectId

from scheduler.model.limits import Rate
from scheduler.model.token_bucket import Ledger, Pace, Permit
from scheduler.store.mongo.driver import Duplicate
from scheduler.store.store import Store

HELPER = "rates"


async def ledgers(store: Store, ids: Collection[str], rate: Rate) -> dict[str, Ledger]:
    rows = await store.helper(HELPER).find({"_id": {"$in": list(ids)}})
    entries, now = {row["_id"]: row["entries"] for row in rows}, store.clock.timestamp()
    return {one: Ledger(rate, entries.get(one, ()), now) for one in ids}


async def take(
    store: Store, quota: str, rate: Rate, count: int, pace: Pace, unused: list[Permit]
) -> tuple[list[Permit], float]:
    """Up to `count` permits, and when the next one after those opens."""
    rates = store.helper(HELPER)
    while True:
        row = await rates.find_one({"_id": quota}) or {}
        ledger = Ledger(rate, row.get("entries", ()), store.clock.timestamp())
        ledger.refund(unused)
        if not (permits := ledger.take(count, pace)):
            return permits, ledger.opens
        expiry = datetime.fromtimestamp(ledger.entries[-1][0] + 1, UTC)
        change = {"$set": {"entries": ledger.entries, "rev": ObjectId(), "expiresAt": expiry}}
        try:
            await rates.update_one({"_id": quota, "rev": row.get("rev")}, change, upsert=True)
        except Duplicate:  # Another process wrote first.
            continue
        return permits, ledger.opens
