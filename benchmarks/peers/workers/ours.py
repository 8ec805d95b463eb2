"""`scheduler worker`, with default settings but for the concurrency and the log level."""

import sys

from harness import CONCURRENCY, JOBS, URL, VARIANT, main, saw

from scheduler import Scheduler, cli

app = Scheduler(URL, database="peers", log_level="WARNING")


@app.job(name="noop", concurrency=CONCURRENCY, batch_lock=VARIANT == "batch")
async def noop(n: int) -> None:
    saw(n)


def fill() -> None:
    noop.sync.push({"n": n} for n in range(JOBS))
    app.sync.close()


def work() -> None:
    sys.argv[1:] = ["worker", "--app", "__main__:app"]
    cli.main()


if __name__ == "__main__":
    main(fill, work)
