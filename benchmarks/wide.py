"""Each kind of job, at the usual count and at ten times that, to show a cost that grows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import drain
from benchmarks.servers import Measures, fresh_app, noop, timed
from scheduler import Debounce, Scheduler

Prepare = Callable[[Scheduler, int], object]


def blocking(text: str = "") -> None:
    pass


async def echo(text: str = "") -> str:
    return text


def pushed(handler: Callable[..., Any], size: int = 0, **options: Any) -> Prepare:
    def prepare(app: Scheduler, count: int) -> None:
        app.job("job", **options)(handler)
        app.sync.push("job", ({"text": f"{n:>{size}}"} for n in range(count)))

    return prepare


def chained(app: Scheduler, count: int) -> None:
    app.job("job")(noop)
    parents = []
    for _ in range(count):
        parents = [app.sync.now("job", after=parents)]


def fanned_out(app: Scheduler, count: int) -> None:
    app.job("job")(noop)
    app.sync.push("job", [{}] * (count - 1), after=app.sync.now("job"))


def running(url: str, prepare: Prepare, count: int) -> float:
    app = fresh_app(url)
    prepare(app, count)
    rate = timed(count, lambda: drain.worker(app))
    if (succeeded := app.sync.count(state="succeeded")) != count:
        raise RuntimeError(f"Only {succeeded} of {count} jobs succeeded.")
    return rate


def adding(url: str, options: Callable[[int], dict[str, Any]], count: int) -> float:
    app = fresh_app(url)
    app.job("job")(noop).sync.now()
    return timed(count, lambda: [app.sync.now("job", **options(n)) for n in range(count)])


KINDS: dict[str, tuple[Callable[..., float], Any, int]] = {
    "async handler": (running, pushed(echo), 1000),
    "thread handler": (running, pushed(blocking), 1000),
    "process handler": (running, pushed(blocking, run_in="process", concurrency=2), 500),
    "100 kB in and out": (running, pushed(echo, 100_000), 200),
    "batch, with results": (running, pushed(echo, batch_lock=True), 5000),
    "batch, thread": (running, pushed(blocking, batch_lock=True), 3000),
    "batch, 100 kB": (running, pushed(echo, 100_000, batch_lock=True), 200),
    "chain": (running, chained, 100),
    "fan-out": (running, fanned_out, 1000),
    "now(unique=)": (adding, lambda n: {"unique": n}, 200),
    "now(debounce=)": (adding, lambda n: {"debounce": Debounce(n % 10, 60)}, 200),
}


def measures(url: str, count: int) -> Measures:
    return {
        f"{label}, {10 * n:,} / {n:,}": (
            partial(how, url, what, 10 * n),
            partial(how, url, what, n),
        )
        for label, (how, what, n) in KINDS.items()
    }
