"""Monthly billing that cannot bill twice, however often its jobs run."""

from bson import ObjectId
from pymongo.errors import DuplicateKeyError

from jobs import app
from jobs.resources import database
from scheduler import current_job


@app.job("bill-month", every="0 6 1 * *", timezone="UTC", missed="all", retry=5)
def bill_month() -> int:
    """Queue a job for each subscription, so that one failure holds up no other."""
    # The tick, not today's date: a run that starts late still bills its own month.
    month = f"{current_job().scheduled_at:%Y-%m}"
    db = database()
    active = db.example_subscriptions.find({"active": True}, {"_id": True})
    bills = ({"subscription_id": each["_id"], "month": month} for each in active)
    return len(app.sync.push("bill-subscription", bills))


@app.job("bill-subscription", concurrency=5, retry=5)
def bill_subscription(subscription_id: ObjectId, month: str) -> str:
    db = database()
    subscription = db.example_subscriptions.find_one({"_id": subscription_id, "active": True})
    if subscription is None:
        return "not active"
    # The _id is the guard: MongoDB refuses a second invoice, even from a run at the same time.
    invoice = {
        "_id": f"{subscription_id}/{month}",
        "subscription_id": subscription_id,
        "month": month,
        "cents": subscription["cents"],
    }
    try:
        db.example_invoices.insert_one(invoice)
    except DuplicateKeyError:
        return "already billed"
    return "billed"
