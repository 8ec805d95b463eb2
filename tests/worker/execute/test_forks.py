import pytest

from tests.support.processes import exit_code

JOBS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

forking = multiprocessing.get_context("fork")

def pool():
    with forking.Pool(1) as workers:
        workers.apply_async(time.sleep, [300])
        workers.apply_async(time.sleep, [300]).wait(0.1)
    return "left"

def executor():
    with ProcessPoolExecutor(1, forking) as workers:
        pid = workers.submit(os.getpid).result()
        sleeping = workers.submit(time.sleep, 300)
        os.kill(pid, signal.SIGTERM)
        return type(sleeping.exception()).__name__

def fork():
    if not (pid := os.fork()):
        time.sleep(300)
    os.kill(pid, signal.SIGTERM)  # At once, so perhaps before the fork has run any code.
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def handle_own_signal():
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.raise_signal(signal.SIGTERM)

def process():
    child = forking.Process(target=handle_own_signal)
    child.start()
    child.join()
    return child.exitcode

def everything():
    return [pool(), executor(), list({fork() for _ in range(10)}), process()]

app.job("thread")(everything)
app.job("process", run_in="process")(everything)

async def embedded():
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, os._exit, 9)
    async with app.worker() as worker:
        await worker.drain()
"""
WORKER = ["-m", "scheduler", "worker", "--drain"]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("thread", WORKER),
        ("process", WORKER),
        ("thread", [*WORKER, "--processes=1"]),
        ("thread", ["-c", "from jobs import *; asyncio.run(embedded())"]),
    ],
    ids=["worker", "child", "supervised", "embedded"],
)
async def test_a_handlers_forks_end_as_those_of_a_plain_call_do(app, deployment, name, command):
    deployment.define(JOBS)
    job = await app.now(name)
    assert await exit_code(deployment.python(*command)) == 0
    assert (await app.get(job.id)).result == ["left", "BrokenProcessPool", [-15], 0]
