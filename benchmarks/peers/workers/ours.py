"""`scheduler worker`, with default settings but for the concurrency and the log level."""

import sys

from harness import CONCURRENCY, JOBS, URL, VARIANT, main, saw

import scheduler.cli.worker  # noqa: F401 - the command would import it after the start
from scheduler import Scheduler, cli

app = Scheduler(URL, database="peers", log_level="WARNING")


if VARIANT == "bulk":

    @app.bulk(name="noop", size=500, keep=0, concurrency=CONCURRENCY)
    async def noop(numbers: list[int]) -> None:
        for n in numbers:
            saw(n)

else:

    @app.job(name="noop", concurrency=CONCURRENCY, batch_lock=VARIANT == "batch")
    async def noop(n: int) -> None:
        saw(n)


def fill() -> None:
    noop.sync.push(n if VARIANT == "bulk" else {"n": n} for n in range(JOBS))
    app.sync.close()


def work() -> None:
    sys.argv[1:] = ["worker", "--app", "__main__:app"]
    cli.main()


if __name__ == "__main__":
    main(fill, work)
