from datetime import UTC, datetime, timedelta

from bson import Decimal128, Int64
from bson.json_util import CANONICAL_JSON_OPTIONS, loads


async def run_a_night(app):
    async with app.worker(names=["export-*"]) as worker:
        await worker.drain()
        tick = (await app.get(name="export-collection")).next_run_at
        app.clock.advance(tick - app.clock.now() + timedelta(hours=22))
        await worker.drain()
    return tick


async def test_the_export_holds_every_document_under_the_date_of_its_tick(
    load_examples, shop, tmp_path
):
    at = datetime(2030, 1, 1, tzinfo=UTC)
    orders = [
        {"n": Int64(n), "note": "größe\n", "at": at, "sum": Decimal128("0.10")} for n in range(500)
    ]
    shop.orders.insert_many(orders)
    tick = await run_a_night(load_examples(export_dir="out/new", export_collection="orders").app)
    [file] = (tmp_path / "out/new").iterdir()
    assert file.name == f"orders-{tick:%Y-%m-%d}.jsonl"
    options = CANONICAL_JSON_OPTIONS.with_options(tz_aware=True, tzinfo=UTC)
    assert [loads(line, json_options=options) for line in file.read_text().splitlines()] == orders


async def test_an_export_that_fails_leaves_no_file(load_examples, shop, tmp_path):
    shop.orders.insert_many([{"n": 1}, {"n": 0}])
    shop.create_collection("broken", viewOn="orders", pipeline=[{"$set": {"n": {"$ln": "$n"}}}])
    app = load_examples(export_dir="out", export_collection="broken").app
    await run_a_night(app)
    assert "$ln" in str((await app.get(name="export-collection")).error)
    assert list((tmp_path / "out").iterdir()) == []
