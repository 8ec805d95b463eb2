import psycopg
import pytest

from tests.support.waiting import until

JOBS = """
import asyncio
from asgiref.sync import sync_to_async
from django.db import connections
from scheduler import current_job
from scheduler.django import app

def query():
    for alias in ("default", "kept", "pooled"):
        with connections[alias].cursor() as cursor:
            cursor.execute("select pg_sleep(0.01)")

app.job("thread")(query)

@app.job(run_in="process", concurrency=1)
def process():
    query()

@app.job
async def loop():
    await sync_to_async(query)()

@app.job
def own_loop():
    asyncio.run(sync_to_async(query)())

@app.job
async def step():
    await current_job().step("query", query)
"""
NAMES = ("thread", "process", "loop", "own_loop", "step")


@pytest.fixture
def databases(postgresql):
    pool = {"min_size": 1, "max_size": 2, "timeout": 20}
    return {
        "default": postgresql.django | {"OPTIONS": {"application_name": "unkept"}},
        "kept": postgresql.django | {"CONN_MAX_AGE": None},
        "pooled": postgresql.django | {"OPTIONS": {"pool": pool}},
    }


async def test_no_job_fails_for_a_small_pool_or_after_a_restart(
    project, app, postgresql, databases
):
    async def run_each_kind():
        for id in [id for name in NAMES for id in await app.push(name, [{}] * 4)]:
            await app.result(id, timeout=60)

    project.write("settings.py", f"DATABASES = {databases!r}")
    project.write("shop/jobs.py", JOBS)
    project.manage("scheduler", "worker")
    await run_each_kind()
    with psycopg.connect(postgresql.url, autocommit=True) as connection:
        left_open = "select 1 from pg_stat_activity where application_name = 'unkept'"
        await until(lambda: not connection.execute(left_open).fetchall())
    postgresql.restart()
    await run_each_kind()
