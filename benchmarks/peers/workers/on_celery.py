"""Celery on hiredis, with no results, events, gossip or heartbeats.

The solo pool runs one job at a time, which for a no-op beats 20 threads. It prefetches 1,000.
"""

import warnings
from importlib import import_module

from celery import Celery
from celery.exceptions import SecurityWarning
from harness import CONCURRENCY, JOBS, URL, main, saw

# Celery would import these once the clock runs.
for module in (
    "celery.bin.celery",
    "celery.apps.worker",
    "celery.worker.consumer",
    "kombu.transport.redis",
):
    import_module(module)
warnings.simplefilter("ignore", SecurityWarning)  # It objects to root, as in a container.

app = Celery(broker=URL)
app.conf.update(
    task_ignore_result=True,
    task_acks_late=True,  # As for the others, a job leaves the store only once it has run.
    worker_prefetch_multiplier=50,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)


@app.task(name="noop")
def noop(n: int) -> None:
    saw(n)


def fill() -> None:
    with app.producer_or_acquire() as producer:
        for n in range(JOBS):
            noop.apply_async((n,), producer=producer)


def work() -> None:
    options = ["--pool=solo", f"--concurrency={CONCURRENCY}", "--loglevel=ERROR"]
    without = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", *options, *without])


main(fill, work)
