from datetime import timedelta

import pytest
from pymongo import MongoClient
from pymongo.errors import WriteError


async def run_due(app):
    async with app.worker(names=["send-*"]) as worker:
        await worker.drain()


async def test_a_new_user_is_welcomed_now_and_reminded_after_three_days(load_examples, inbox):
    jobs = load_examples()
    jobs.emails.register(" zoe@example.com ", "Zoë, <boss@example.com>")
    jobs.app.clock.advance(timedelta(hours=71))
    await run_due(jobs.app)
    [welcome] = inbox
    assert (welcome.to, welcome.mail["Subject"]) == (["zoe@example.com"], "Welcome")
    assert "Hello Zoë, <boss@example.com>," in welcome.mail.get_content()

    jobs.app.clock.advance(timedelta(hours=2))
    await run_due(jobs.app)
    assert [each.mail["Subject"] for each in inbox] == ["Welcome", "Your account is waiting"]


async def test_users_who_confirmed_or_left_get_no_reminder(load_examples, inbox, shop):
    jobs = load_examples()
    confirmed, left = (jobs.emails.register(f"{name}@example.com", name) for name in "ab")
    await run_due(jobs.app)
    shop.example_users.update_one({"_id": confirmed}, {"$set": {"confirmed": True}})
    shop.example_users.delete_one({"_id": left})
    jobs.app.clock.advance(timedelta(days=4))
    await run_due(jobs.app)
    assert await jobs.app.count(name="send-reminder", state="succeeded") == 2
    assert [each.mail["Subject"] for each in inbox] == ["Welcome", "Welcome"]


async def test_a_user_who_cannot_be_stored_leaves_no_job(load_examples, shop):
    shop.create_collection("example_users", validator={"name": "somebody else"})
    jobs = load_examples()
    with pytest.raises(WriteError):
        jobs.emails.register("a@example.com", "A")
    assert await jobs.app.count() == 0


async def test_without_transactions_stored_users_are_mailed_and_no_others(
    load_examples, inbox, shop, standalone, monkeypatch
):
    monkeypatch.setenv("SCHEDULER_MONGO_URL", standalone.url)
    with MongoClient(standalone.url) as client:
        client[shop.name].create_collection("example_users", validator={"name": "A"})
        jobs = load_examples()
        jobs.emails.register("a@example.com", "A")
        with pytest.raises(WriteError):
            jobs.emails.register("b@example.com", "B")
        await run_due(jobs.app)
        assert len(inbox) == await jobs.app.count(state="succeeded") == 1
        jobs.app.clock.advance(timedelta(days=4))
        await run_due(jobs.app)
        assert await jobs.app.count(state="succeeded") == 4
        assert [each.to for each in inbox] == [["a@example.com"]] * 2
        client.drop_database(shop.name)


async def test_runs_share_one_client(load_examples):
    database = load_examples().resources.database
    assert database().client is database().client


async def test_a_second_run_sends_no_second_mail(load_examples, inbox):
    jobs = load_examples()
    user_id = jobs.emails.register("a@example.com", "A")
    assert [jobs.emails.send_welcome(user_id) for _ in range(2)] == ["sent", "not needed"]
    assert len(inbox) == 1


async def test_a_server_without_tls_gets_nothing_by_default(load_examples, inbox, shop):
    jobs = load_examples(smtp_starttls="")
    jobs.emails.register("a@example.com", "A")
    await run_due(jobs.app)
    [job] = [job async for job in jobs.app.jobs(name="send-welcome", failing=True)]
    assert "STARTTLS" in str(job.error)
    assert inbox == []
    assert "mailed" not in shop.example_users.find_one()


@pytest.mark.parametrize(
    ("email", "name"),
    [
        ("", "A"),
        ("a@", "A"),
        ("a.example.com", "A"),
        ("a@example.com, b@example.com", "A"),
        ("a@example.com", "A\r\nBcc: b@example.com"),
    ],
)
async def test_a_wrong_address_is_refused_and_nothing_is_stored(load_examples, shop, email, name):
    with pytest.raises(ValueError, match="Cannot mail"):
        load_examples().emails.register(email, name)
    assert shop.list_collection_names() == []
