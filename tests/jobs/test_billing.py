from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, timedelta


async def test_each_active_subscription_is_billed_once_for_the_month_of_the_tick(
    load_examples, shop
):
    subscriptions = [{"cents": cents, "active": cents != 300} for cents in (100, 200, 300)]
    shop.example_subscriptions.insert_many(subscriptions)
    app = load_examples().app
    async with app.worker(names=["bill-*"]) as worker:
        await worker.drain()
        assert shop.example_invoices.count_documents({}) == 0
        months = []
        for _ in range(2):
            tick = (await app.get(name="bill-month")).next_run_at.astimezone(UTC)
            months.append(f"{tick:%Y-%m}")
            app.clock.advance(tick - app.clock.now() + timedelta(days=2))
            await worker.drain()
    invoices = sorted((each["month"], each["cents"]) for each in shop.example_invoices.find())
    assert invoices == [(month, cents) for month in months for cents in (100, 200)]


async def test_runs_at_the_same_time_write_one_invoice(load_examples, shop):
    subscription = shop.example_subscriptions.insert_one({"cents": 900, "active": True})
    bill = load_examples().billing.bill_subscription
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(bill, [subscription.inserted_id] * 8, ["2030-01"] * 8))
    assert sorted(results) == ["already billed"] * 7 + ["billed"]
    assert shop.example_invoices.count_documents({}) == 1


async def test_a_subscription_that_ended_while_its_job_waited_is_not_billed(load_examples, shop):
    subscription = shop.example_subscriptions.insert_one({"cents": 900, "active": False})
    bill = load_examples().billing.bill_subscription
    assert bill(subscription.inserted_id, "2030-01") == "not active"
    assert shop.example_invoices.count_documents({}) == 0
