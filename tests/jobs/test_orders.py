from types import SimpleNamespace

import pymongo
import pytest
from bson import ObjectId
from pydantic import SecretStr

from scheduler import JobFailed


@pytest.fixture(scope="session")
def _scheduler_server(replica_set):
    """The plugin uses the suite's server, and does not start another."""
    with pymongo.MongoClient(replica_set.url) as client:
        yield SecretStr(replica_set.url), client


@pytest.fixture
def examples(load_examples):
    return load_examples()


@pytest.fixture
def scheduler_app(examples):
    return examples.app


@pytest.fixture
def store(examples, scheduler_test):
    """A shop with one lamp in stock."""
    db = examples.resources.database()
    db.example_stock.insert_one({"_id": "lamp", "count": 1})

    def order():
        order_id = db.example_orders.insert_one({"item": "lamp", "cents": 900}).inserted_id
        return examples.orders.fulfil_order.sync.now(order_id)

    def totals():
        return {
            "refunded": sorted(payment["refunded"] for payment in db.example_payments.find()),
            "shipped": db.example_orders.count_documents({"shipped": True}),
            "in stock": db.example_stock.find_one()["count"],
        }

    return SimpleNamespace(order=order, totals=totals)


def test_an_order_that_is_approved_in_time_is_shipped(store, scheduler_test):
    job, app = store.order(), scheduler_test.app
    scheduler_test.sync.advance("71 hours")
    assert store.totals() == {"refunded": [False], "shipped": 0, "in stock": 1}
    assert scheduler_test.sync.signal("approved", id=job.id) == 1
    assert store.totals() == {"refunded": [False], "shipped": 1, "in stock": 0}
    assert [step.name for step in app.sync.steps(job)] == ["charge", "approved", "reserve", "ship"]


def test_an_order_with_no_approval_is_refunded_and_never_shipped(store, scheduler_test):
    job = store.order()
    scheduler_test.sync.advance("3 days")
    assert scheduler_test.sync.signal("approved", id=job.id) == 0
    assert store.totals() == {"refunded": [True], "shipped": 0, "in stock": 1}


def test_of_two_orders_for_the_last_item_one_is_refunded(store, scheduler_test):
    store.order(), store.order()
    assert scheduler_test.sync.signal("approved", name="fulfil-order") == 2
    assert store.totals() == {"refunded": [False, True], "shipped": 1, "in stock": 0}


def test_an_order_that_does_not_exist_fails_at_once(examples, scheduler_test):
    job = examples.orders.fulfil_order.sync.now(ObjectId())
    scheduler_test.sync.drain(names=["fulfil-order"])
    with pytest.raises(JobFailed, match="no order"):
        examples.app.sync.result(job, timeout=1)


def test_a_charge_that_repeats_makes_one_payment(examples, shop, fake_job):
    order_id = shop.example_orders.insert_one({"item": "lamp", "cents": 900}).inserted_id
    with fake_job():
        assert examples.orders.charge(order_id) == examples.orders.charge(order_id)
    assert shop.example_payments.count_documents({}) == 1
