import pytest

from tests.support.waiting import drain


@pytest.mark.parametrize(
    ("settings", "options", "advice"),
    [
        ({}, {"concurrency": 500}, "SCHEDULER_MAX_CONCURRENCY=500"),
        ({}, {"concurrency": 500, "batch_lock": True}, "SCHEDULER_MAX_CONCURRENCY=500"),
        ({"default_concurrency": 200}, {}, "SCHEDULER_MAX_CONCURRENCY=200"),
        ({"default_lock_limit": 5}, {"concurrency": 20}, "SCHEDULER_DEFAULT_LOCK_LIMIT=20"),
        ({}, {"concurrency": 100}, None),
        ({"max_concurrency": 2}, {}, None),
        ({}, {"concurrency": 20, "lock_limit": 5}, None),
        ({"default_lock_limit": 5}, {"concurrency": 20, "batch_lock": True}, None),
    ],
)
async def test_the_worker_and_check_say_when_a_setting_caps_a_concurrency(
    make_app, caplog, settings, options, advice
):
    app = make_app(**settings)
    for name in ("mail", "sms"):
        app.job(name, **options)(lambda: None)
    await drain(app)
    logged = [line.message for line in caplog.records if line.levelname == "WARNING"]
    found = [one for one in await app.check() if one.topic == "definitions"]
    assert [one.message for one in found if one.level == "warning"] == logged
    if advice:
        (warning,) = logged
        assert all(part in warning for part in ('"mail"', '"sms"', advice))
    else:
        assert logged == []


async def test_a_worker_says_nothing_of_a_name_that_it_does_not_run(app, caplog):
    app.job("wide", concurrency=500)(lambda: None)
    app.job("narrow")(lambda: None)
    await drain(app, exclude=["wide"])
    assert "max_concurrency" not in caplog.text
