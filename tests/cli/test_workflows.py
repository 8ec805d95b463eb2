import asyncio

import pytest

from tests.support.orders import SECRET, waiting_order
from tests.support.waiting import drain


@pytest.fixture
def app(make_app):
    return make_app(secret_keys="k" * 32)


@pytest.fixture
def run(command):
    return lambda *args: asyncio.to_thread(command, *args)


async def test_show_explain_and_list_say_what_a_workflow_waits_for(app, run):
    job = await waiting_order(app)
    await app.signal("aproved", id=job.id)
    for word in ("show", "explain"):
        out = (await run(f"{word} order")).out
        assert "It waits for the signal 'approved', until" in out
        assert "aproved: 1" in out
        sign_in, charge, wait = out.split("DETAIL\n")[1].splitlines()[:3]
        assert ("**********" in sign_in, "r-17" in charge, "waiting" in wait) == (True,) * 3
        assert [text for text in (SECRET, "parent", "Next run") if text in out] == []
        assert (await run(f"{word} order --json")).json["timeline"]["total"] == 3
    assert "waits for the signal 'approved'" in (await run("list")).out
    assert "do not wait for a signal" in (await run(f"reschedule now {job.id}")).err


async def test_signal_says_whether_it_was_sent_kept_or_skipped(app, run):
    job = await waiting_order(app)
    stray = await run(f"signal aproved {job.id}")
    assert "keeps it for later. It now waits for the signal 'approved'" in stray.err
    line = f"signal approved {job.id} --payload - --once w17"
    assert await run(line, b"[1, null]") == (0, "Sent the signal 'approved' to 1 job.\n", "")
    again = await run(f"{line} --json", b"2")
    assert again.json == {"changed": 0}
    assert "that have not had this signal with --once 'w17'" in again.err
    await drain(app)
    assert await app.result(job) == [1, None]
    assert "(succeeded): signal is for unfinished and failed jobs" in (await run(line, b"3")).err


@pytest.mark.parametrize(
    ("line", "code", "complaint"),
    [
        ("signal approved", 2, "Say which jobs"),
        ("signal approved ordr", 1, "There is no job 'ordr'"),
        ("signal approved order --payload yes", 1, """'"yes"'"""),
        ("signal approved order --once ''", 1, "once"),
    ],
)
def test_a_wrong_signal_is_refused_and_not_stored(app, command, line, code, complaint):
    job = app.sync.now("order")
    ran = command(line)
    assert (ran.code, complaint in ran.err) == (code, True)
    assert app.sync.timeline(job).signals == {}


async def test_retry_keeps_the_steps_unless_it_restarts(app, run):
    job = await waiting_order(app)
    await run("""signal approved order --payload '"no"'""")
    for flag, said, steps in [("", "Retried 1 job.\n", 3), ("--restart", "Restarted 1 job.\n", 0)]:
        await drain(app)
        assert (await run(f"retry order {flag}")).out == said
        assert len(await app.steps(job)) == steps
