import signal
import socket
import threading
from contextlib import ExitStack
from datetime import timedelta

import pytest

from scheduler.errors import InvalidSettings
from scheduler.worker.telemetry.server import MAX_CONNECTIONS, Server, listen, parse_address
from scheduler.worker.telemetry.status import Status
from tests.support.probes import Probe, probed_worker
from tests.support.processes import exit_code
from tests.support.waiting import reaches, until

ODD = 'no "worker" \\ here'


async def test_metrics_count_runs_waits_and_the_whole_clusters_backlog(app, db, deployment):
    deployment.define("""
        import prometheus_client
        own = prometheus_client.Counter("shop_orders", "Orders.")

        @app.job
        def good():
            own.inc()

        @app.job(retry=Retry(2, delay=0.01))
        async def bad():
            raise ValueError

        @app.job
        async def robbed():
            while not is_open("gate"):
                await asyncio.sleep(0.01)
    """)
    await app.schedule(app.clock.now() - timedelta(minutes=10), "good")
    await app.schedule(app.clock.now() - timedelta(hours=1), ODD)
    bad, robbed = await app.now("bad"), await app.now("robbed")
    probe = await probed_worker(deployment)
    metric = probe.metric
    await reaches(app, bad, "failed")
    await until(lambda: metric("scheduler_runs_total", name="bad", outcome="failed") == 1)
    await until(lambda: metric("scheduler_runs_total", name="good", outcome="succeeded") == 1)
    assert metric("scheduler_runs_total", name="bad", outcome="retrying") == 1
    assert metric("scheduler_runs_total", name="good", outcome="failed") == 0
    assert metric("scheduler_run_duration_seconds_bucket", name="bad", le="60.0") == 2
    assert metric("scheduler_run_wait_seconds_bucket", name="good", le="300.0") == 0
    assert metric("scheduler_run_wait_seconds_bucket", name="good", le="900.0") == 1
    assert 600 <= metric("scheduler_run_wait_seconds_sum", name="good") < 900
    await until(lambda: metric("scheduler_backlog_jobs", name=ODD, state="queued") == 1)
    assert metric("scheduler_oldest_due_age_seconds", name=ODD) >= 3600
    success = metric("scheduler_last_success_timestamp_seconds", name="good")
    assert success == pytest.approx(app.clock.now().timestamp(), abs=60)
    assert metric("scheduler_last_success_timestamp_seconds", name="bad") is None
    assert metric("shop_orders_total") == 1

    await reaches(app, robbed, "running")
    await until(lambda: metric("scheduler_running", name="robbed") == 1)
    db.jobs.update_one({"name": "robbed"}, {"$set": {"lockToken": db.jobs.find_one()["_id"]}})
    deployment.open("gate")
    await until(lambda: metric("scheduler_lost_locks_total", name="robbed", holder="self") == 1)
    db.jobs.update_one({"name": "robbed"}, {"$set": {"lockExpiresAt": app.clock.now()}})
    await until(lambda: metric("scheduler_lost_locks_total", name="robbed", holder="other") == 1)


async def test_an_outage_makes_a_worker_unready_but_not_dead(deployment, own_mongod):
    deployment.define("app.job('idle')(lambda: None)")
    own_mongod.kill()
    probe = await probed_worker(
        deployment, mongo_url=f"{own_mongod.url}/?heartbeatFrequencyMS=500", operation_timeout=1
    )
    await probe.answers("/readyz", 503, "Waiting for MongoDB")
    assert probe.get("/healthz").status_code == 200
    own_mongod.start()
    await probe.answers("/readyz", 200)
    await until(lambda: probe.metric("scheduler_paused", name="idle") == 0)
    own_mongod.kill()
    await probe.answers("/readyz", 503, "Waiting for MongoDB")
    await until(lambda: probe.metric("scheduler_paused", name="idle") is None)
    assert probe.metric("scheduler_ready") == 0
    assert probe.get("/healthz").status_code == 200


async def test_a_scrape_does_not_wait_for_a_database_that_never_answers(deployment):
    deployment.define("")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"mongodb://127.0.0.1:{mute.getsockname()[1]}"
        probe = await probed_worker(deployment, mongo_url=url, operation_timeout="1 hour")
        assert probe.metric("scheduler_ready") == 0


async def test_a_blocked_loop_fails_health_and_a_stopping_worker_is_unready(app, deployment):
    deployment.define("""
        def wait_for(gate):
            while not is_open(gate):
                time.sleep(0.01)

        @app.job
        async def blocking():
            wait_for("loop")

        @app.job
        def slow():
            wait_for("end")
    """)
    probe = await probed_worker(deployment, lock_lifetime=2)
    await probe.answers("/readyz", 200)
    await reaches(app, await app.now("slow"), "running")
    await app.now("blocking")
    await probe.answers("/healthz", 503, "event loop has been blocked")
    deployment.open("loop")
    await probe.answers("/healthz", 200)

    probe.process.send_signal(signal.SIGTERM)
    await probe.answers("/readyz", 503, "Stopping")
    assert probe.get("/healthz").status_code == 200
    deployment.open("end")
    assert await exit_code(probe.process) == 0


async def test_a_port_in_use_is_one_clear_message(deployment):
    deployment.define("")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = deployment.worker("--http", f"127.0.0.1:{taken.getsockname()[1]}")
        assert await exit_code(worker) == 1
    assert worker.output().startswith("Error: Cannot listen on 127.0.0.1:")


async def test_connections_past_the_limit_are_closed_and_the_server_recovers():
    with Server(listen(("127.0.0.1", 0)), Status, bytes) as server:
        server.start()
        with ExitStack() as stack:
            for _ in range(MAX_CONNECTIONS + 1):
                last = stack.enter_context(socket.create_connection(server.server_address, 4))
            assert last.recv(1) == b""
        await until(lambda: not any("process_request" in t.name for t in threading.enumerate()))
        probe = Probe(None, f"http://127.0.0.1:{server.server_address[1]}")
        assert (probe.get("/healthz?x").text, probe.get("/").status_code) == ("ok\n", 404)
        server.shutdown()


def test_an_address_without_a_host_means_loopback():
    assert parse_address("8081") == parse_address(":8081") == ("127.0.0.1", 8081)
    assert parse_address("[::1]:80") == ("::1", 80)


@pytest.mark.parametrize("text", ["", "localhost", "host:70000", "http://host:80", "::1:80"])
def test_a_wrong_address_says_what_to_type(text):
    with pytest.raises(InvalidSettings, match="HOST:PORT"):
        parse_address(text)
