"""An order as a workflow: charge, wait for approval, reserve and ship, or else refund."""

from bson import ObjectId
from pymongo.client_session import ClientSession

from jobs import app
from jobs.resources import database
from scheduler import Abort, current_job


class OutOfStock(Exception):
    pass


@app.job("fulfil-order", retry=5)
def fulfil_order(order_id: ObjectId) -> str:
    # This runs from the top after each wait or crash, so all that it reads or writes is in a step.
    job = current_job().sync
    payment_id = job.step("charge", charge, order_id)
    try:
        job.wait_for("approved", timeout="3 days")
        job.transaction("reserve", reserve, order_id)
    except (TimeoutError, OutOfStock):
        job.step("refund", refund, payment_id)
        return "refunded"
    # Outside the try block: after a timeout here, the parcel may be on its way.
    job.options(retry=10).step("ship", ship, order_id)
    return "shipped"


def charge(order_id: ObjectId) -> str:
    db = database()
    order = db.example_orders.find_one({"_id": order_id})
    if order is None:
        raise Abort(f"There is no order {order_id}.")
    # A step repeats if its worker dies inside it. The key makes the second charge the same one.
    payment_id = current_job().idempotency_key
    payment = {"order_id": order_id, "cents": order["cents"], "refunded": False}
    db.example_payments.update_one({"_id": payment_id}, {"$setOnInsert": payment}, upsert=True)
    return payment_id


def reserve(session: ClientSession, order_id: ObjectId) -> None:
    """`$inc` is not safe to repeat. In a transaction, it is applied exactly once."""
    db = session.client[app.settings.database_name]
    [order] = db.example_orders.find({"_id": order_id}, session=session)
    in_stock = {"_id": order["item"], "count": {"$gte": 1}}
    taken = db.example_stock.update_one(in_stock, {"$inc": {"count": -1}}, session=session)
    if not taken.matched_count:
        raise OutOfStock(order["item"])


def ship(order_id: ObjectId) -> None:
    database().example_orders.update_one({"_id": order_id}, {"$set": {"shipped": True}})


def refund(payment_id: str) -> None:
    database().example_payments.update_one({"_id": payment_id}, {"$set": {"refunded": True}})
