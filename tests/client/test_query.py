import json

import pytest
from bson import ObjectId

from scheduler import InvalidArguments


async def ids(jobs):
    return [job.id async for job in jobs]


async def test_jobs_are_listed_in_order_and_in_pages(app):
    added = await app.push("a", ({"n": n} for n in range(450)))
    added += await app.push("b", [{}] * 3)
    assert await ids(app.jobs()) == added
    assert await ids(app.jobs(state="queued")) == added
    assert await ids(app.jobs(name="a", limit=201)) == added[:201]
    assert await ids(app.jobs(name="a", after_id=added[447])) == added[448:450]
    assert await ids(app.jobs(newest_first=True, after_id=added[5], limit=2)) == added[4:2:-1]


async def test_a_state_is_listed_in_order_across_hundreds_of_names(app):
    added = [(await app.now(f"n{n * 7 % 210}")).id for n in range(210)]
    assert await ids(app.jobs(state="queued")) == added
    assert await app.count(state=["queued", "running"]) == 210


async def test_selectors_compare_values_and_never_run_them(app):
    await app.push("a", [{"user": "u1"}, {"user": {"$ne": 1}}, {"user": None}, {}])
    assert await app.count(data={"user": "u1"}) == 1
    assert await app.count(data={"user": {"$ne": 1}}) == 1
    assert await app.count(data={"user": None}) == 1
    assert await app.count(where={"data.user": {"$exists": True}}) == 3
    for selector in ({"name": {"$ne": ""}}, {"key": {"$gt": ""}}, {"data": {"$where": "1"}}):
        with pytest.raises(InvalidArguments):
            await app.count(**selector)


async def test_get_finds_by_id_or_by_name_and_key(app):
    keyed = await app.every("1 day", "digest", key=7)
    assert await app.get(name="digest", key="7") == keyed
    assert await app.get(name="digest") is None
    assert await app.get(ObjectId()) is None
    with pytest.raises(InvalidArguments, match="not a job's id"):
        await app.get("42")


async def test_a_snapshot_turns_into_strict_json(app):
    owner = ObjectId()
    job = await app.now("a", {"owner": owner, "nan": float("nan"), "raw": b"\xff"})
    shown = json.loads(json.dumps(job.to_dict(), allow_nan=False))
    assert shown["data"] == {"owner": str(owner), "nan": "nan", "raw": "/w=="}
    assert (shown["state"], shown["created_at"]) == ("queued", job.created_at.isoformat())


async def test_cancel_returns_how_many_it_ended(app):
    await app.push("a", ({"odd": n % 2} for n in range(2500)))
    assert await app.cancel(name="a", data={"odd": 1}) == 1250
    assert await app.cancel(name="a") == 1250
    assert await app.cancel(name="a") == 0
    assert await app.count(state="cancelled") == 2500


@pytest.mark.parametrize(
    "selector",
    [{}, {"name": "digest", "key": None}, {"name": ""}, {"data": {}}, {"state": []}, {"nme": "a"}],
)
async def test_a_change_without_a_whole_selector_changes_nothing(app, selector):
    await app.every("1 day", "digest", key="u1")
    with pytest.raises(InvalidArguments):
        await app.cancel(**selector)
    assert await app.count(state="queued") == 1


async def test_jobs_are_selected_by_meta_by_being_disabled_and_by_lists(app):
    a, b, c = [await app.now(name, meta={"by": {"team": name}}) for name in "abc"]
    await app.disable(name=["a", "b", "absent"])
    assert await app.ids(meta={"by.team": "b"}) == [b.id]
    assert await app.ids(meta={"by": {"$ne": 1}}) == []
    assert await app.ids(disabled=True) == [a.id, b.id]
    assert (await app.page(disabled=False)).jobs == [c]
    assert await app.ids(id=[c, a.id, ObjectId(a.id), b], name={"a", "c"}) == [a.id, c.id]
    for nothing in ({"id": []}, {"name": []}, {"state": []}):
        assert await app.count(**nothing) == len(await ids(app.jobs(**nothing))) == 0
    for wrong in ({"id": ["42"]}, {"id": [a] * 1_000_001}, {"name": [{"$ne": ""}]}, {"meta": 1}):
        with pytest.raises(InvalidArguments):
            await app.count(**wrong)


async def test_a_long_list_of_ids_selects_only_those_jobs(app):
    added = await app.push("a", [{}] * 2100)
    assert await app.ids(name="a") == added
    assert await app.ids(limit=2, after_id=added[4]) == added[5:7]
    absent = [f"{n:024x}" for n in range(1, 12_000)] + [f"f{n:023x}" for n in range(1500)]
    chosen = [*absent, *added[1:]]
    assert await app.count(id=chosen) == 2099
    assert await ids(app.jobs(id=chosen, newest_first=True)) == added[:0:-1]
    assert (await app.page(id=chosen, limit=3, after_id=added[1])).next_id == added[4]
    assert await app.cancel(id=chosen, name="a") == 2099
    assert await app.ids(state="queued") == added[:1]
