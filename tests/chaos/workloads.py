"""The app that the workers run. A new workload is a handler here and a row in `MIX`."""

import asyncio
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import NamedTuple

from scheduler import Limit, Rate, Retry, Scheduler, Snooze, current_job
from tests.chaos.trace import has_trace, mark

app = Scheduler()


class Planned(Exception):
    """A failure that the workload asks for. Its message is the run's nonce."""


# By name, because the released code lacks the last two classes.
_ENDINGS = {"Snooze": "snoozed", "Suspension": "suspended", "Halt": "halted"}


def monotonic(moment):
    """Not from two readings of the time, between which the process could be frozen."""
    return moment.timestamp() - app.clock._offset


@contextmanager
def traced(item=None):
    """Log the start and end of a run, or of one job's part in a bulk call. Give its nonce."""
    job, nonce = current_job(), secrets.token_hex(8)
    locked = item or job.locked
    mark(
        "start",
        nonce=nonce,
        job=str(locked.id),
        name=job.name,
        locked=monotonic(locked.document["lockedAt"]),
        attempt=locked.attempt,
        tick=job.scheduled_at.isoformat() if job.locked.repeat or job.name == "edited" else "",
        data={name: value for name, value in locked.data.items() if name != "padding"},
    )
    how = "returned"
    try:
        yield nonce
    except BaseException as error:
        how = _ENDINGS.get(type(error).__name__, "raised")
        raise
    finally:
        mark("end", nonce=nonce, how="stopped" if job.cancelled else how)


@app.lifespan
@asynccontextmanager
async def pulse():
    """Signs of life, which bound a killed run's end. On a thread, so a busy loop is no stall."""

    def beat():
        while True:
            mark("alive")
            time.sleep(0.1)

    # A replaced worker's process enters the lifespans again, only to call the listeners.
    if not has_trace():
        mark("up", parent=os.getppid(), child="processes.main" in " ".join(sys.orig_argv))
        threading.Thread(target=beat, daemon=True).start()
    yield


async def stored(event):
    # With no result, MongoDB refused it. The check of the last holder's outcome finds that.
    if event.type == "succeeded" and event.job.result:
        mark("stored", nonce=event.job.result)
    elif isinstance(event.exception, Planned):
        mark("stored", nonce=str(event.exception))


for kind in ("succeeded", "retrying", "failed"):
    app.on(kind)(stored)


@app.job(concurrency=30)
async def on_loop(seconds: float):
    with traced() as nonce:
        await asyncio.sleep(seconds)
        return nonce


@app.job(concurrency=20)
def on_thread(seconds: float):
    with traced() as nonce:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not current_job().cancelled:
            time.sleep(min(left, 0.05))
        return nonce


@app.job(retry=Retry(3, delay=0.1))
async def retrying(failures: int):
    with traced() as nonce:
        if current_job().attempt <= failures:
            raise Planned(nonce)
        return nonce


@app.job
async def snoozing():
    with traced() as nonce:
        if not current_job().last_checkpoint:
            current_job().checkpoint(True)
            raise Snooze(0.2)
        return nonce


@app.job(timeout=0.2, retry=Retry(2, delay=0))
def hanging():
    with traced() as nonce:
        if current_job().attempt == 1:
            threading.Event().wait()
        return nonce


LIMITS = {"capped": Limit(5), "keyed": Limit(1, per="key")}
RATE = Rate(30, 1)


async def brief(key: int = 0, seconds: float = 0.02, padding: str = "", order: str = ""):
    with traced() as nonce:
        await asyncio.sleep(seconds)
        return nonce


@app.job
async def edited(version: int, note: str = ""):
    return await brief()


for name, limit in LIMITS.items():
    app.job(name, global_limit=limit)(brief)
app.job("rated", rate_limit=RATE)(brief)
app.job("child")(brief)
app.job("batched", batch_lock=True)(brief)
app.job("paused")(brief)
app.job("large")(brief)
app.job("parcel")(brief)

if hasattr(app, "bulk"):  # The released code lacks it.

    @app.bulk(size=20, wait=0.2)
    async def bulk(seconds: list[float]):
        with ExitStack() as stack:
            nonces = [stack.enter_context(traced(one)) for one in current_job().jobs]
            await asyncio.sleep(max(seconds))
            return nonces


# The handlers of these are in `workflows.py`.
ORDERS = ("order_on_loop", "order_on_thread", "order_in_process")
NOT_RELEASED = (*ORDERS, "bulk")
ACCOUNTS = 40
SIGNALS = 3
PARCELS = 2


def _order(random, slow=0.2):
    payer, payee = random.sample(range(ACCOUNTS), 2)
    # Two of its steps take this long, so that faults come inside steps.
    delay = random.uniform(0.5, 1) if random.random() < slow else 0
    return {"payer": payer, "payee": payee, "cents": random.randint(1, 9999), "delay": delay}


def _duration(random):
    # The long ones outlast a renewal and `shutdown_timeout`.
    return {"seconds": random.uniform(1, 2.5) if random.random() < 0.03 else random.random() / 50}


class Workload(NamedTuple):
    weight: int
    data: Callable
    """Makes a job's arguments from a seeded `Random`."""
    ends: Callable = lambda data: "succeeded"


MIX = {
    "on_loop": Workload(60, _duration),
    "on_thread": Workload(30, _duration),
    "retrying": Workload(
        7,
        lambda random: {"failures": random.randint(1, 3)},
        lambda data: "failed" if data["failures"] == 3 else "succeeded",
    ),
    "snoozing": Workload(3, lambda random: {}),
    "batched": Workload(40, lambda random: {"seconds": 0}),
    "bulk": Workload(20, lambda random: {"item": random.random() / 50}),
    "capped": Workload(4, lambda random: {}),
    "keyed": Workload(6, lambda random: {"key": random.randint(0, 7)}),
    "rated": Workload(4, lambda random: {}),
    "child": Workload(4, lambda random: {}),
    "paused": Workload(1, lambda random: {}),
    "order_on_loop": Workload(5, _order),
    "order_on_thread": Workload(4, _order),
    "order_in_process": Workload(1, lambda random: _order(random, slow=0)),
    # Only their faults add these.
    "large": Workload(0, lambda random: {}),
    "hanging": Workload(0, lambda random: {}),
}
READY = set(MIX) - {"child", "paused"}
"""The names whose jobs wait for nothing but a worker and their limits."""

# Each runs every second. The last takes longer than that.
SCHEDULES = [("on_loop", 0), ("on_thread", 0.3), ("on_loop", 0.9), ("on_thread", 1.5)]
