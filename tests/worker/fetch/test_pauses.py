import pytest

from scheduler import InvalidArguments
from tests.support.waiting import drain, reaches


async def test_a_pause_holds_later_jobs_and_later_workers_until_resumed(app, make_app):
    app.job("mail")(lambda: None)
    app.job("other")(lambda: None)
    operator = make_app()
    assert [operator.sync.pause("mail") for _ in range(2)] == [1, 0]
    job = await app.now("mail")
    async with app.worker() as worker:
        await reaches(app, await app.now("other"), "succeeded")
        await worker.drain()
        assert (await app.get(job)).state == "queued"
        assert (await app.paused(), (await app.stats())["mail"].paused) == (["mail"], True)
        assert [await operator.resume("mail") for _ in range(2)] == [1, 0]
        await reaches(app, job, "succeeded")


async def test_a_worker_in_the_same_process_obeys_at_once(make_app):
    app = make_app(process_every="1 hour")
    app.job("mail")(lambda: None)
    app.job("other")(lambda: None)
    async with app.worker():
        await reaches(app, await app.now("mail"), "succeeded")
        await app.pause("mail")
        job = await app.now("mail")
        await reaches(app, await app.now("other"), "succeeded")
        assert (await app.get(job)).state == "queued"
        await app.resume("mail")
        await reaches(app, job, "succeeded")


async def test_a_pause_needs_a_name(app):
    with pytest.raises(InvalidArguments):
        await app.pause({"$ne": ""})
    app.job("mail")(lambda: None)
    await app.now("mail")
    await drain(app)
    assert await app.count(state="succeeded") == 1
