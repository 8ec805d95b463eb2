"""Times one worker process over one backlog."""

import select
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from benchmarks.peers.contenders import Contender
from benchmarks.peers.stores import Store

CONCURRENCY = 20
PATIENCE = 1800  # seconds for a run with no cap


@dataclass(frozen=True)
class Result:
    rate: float
    """Jobs a second."""
    megabytes: float
    """The worker's peak resident memory."""
    capped: bool


def middle(results: list[Result]) -> Result:
    return Result(
        median(result.rate for result in results),
        median(result.megabytes for result in results),
        any(result.capped for result in results),
    )


def race(
    contender: Contender, command: list[str | Path], store: Store, jobs: int, cap: float | None
) -> Result:
    """From the worker's start, after its imports, to the last outcome stored or to the cap."""
    arguments = [str(jobs), str(CONCURRENCY), contender.variant]
    store.clear()
    # An empty folder, where no worker finds a settings file.
    with tempfile.TemporaryDirectory(prefix="scheduler-bench-") as folder:
        subprocess.run([*command, "fill", store.fill_url, *arguments], cwd=folder, check=True)
        if (found := store.count(contender.unfinished)) != jobs:
            raise RuntimeError(f"{contender.name} has {found} jobs to run instead of {jobs}.")
        store.settle()
        work = [*command, "work", store.work_url, *arguments]
        with subprocess.Popen(work, cwd=folder, stdout=subprocess.PIPE, bufsize=0) as worker:
            try:
                return _watch(contender, worker, store, jobs, cap)
            finally:
                worker.kill()


def _watch(
    contender: Contender,
    worker: subprocess.Popen[bytes],
    store: Store,
    jobs: int,
    cap: float | None,
) -> Result:
    def hear(word: bytes) -> float:
        line = worker.stdout.readline()
        if not line.startswith(word):
            raise RuntimeError(f"The worker of {contender.name} ended or failed: {line!r}")
        return float(line.split()[1])

    started = hear(b"started")
    process, peak, all_ran = psutil.Process(worker.pid), 0, False
    # The store is left alone until the handler has seen every job, since counting costs it time.
    while True:
        if select.select([worker.stdout], [], [], 0.002 if all_ran else 0.05)[0]:
            hear(b"ran")
            all_ran = True
        peak = max(peak, process.memory_info().rss)
        elapsed = time.time() - started
        if all_ran and not store.count(contender.unfinished):
            return Result(jobs / elapsed, peak / 1e6, capped=False)
        if elapsed > (cap or PATIENCE):
            worker.kill()
            done = jobs - store.count(contender.unfinished)
            if not cap or not done or (done == jobs and not all_ran and not _has_run(worker)):
                raise RuntimeError(
                    f"{contender.name} stored {done} outcomes of {jobs} in {elapsed:.0f} s, "
                    f"and its handler saw {'every' if all_ran else 'not every'} job."
                )
            return Result(done / elapsed, peak / 1e6, capped=True)


def _has_run(killed: subprocess.Popen[bytes]) -> bool:
    return killed.stdout.read().startswith(b"ran")
