"""Times a contender's worker processes over one backlog."""

import mmap
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from subprocess import PIPE

import psutil

from benchmarks.peers.contenders import Contender
from benchmarks.peers.stores import Store

PATIENCE = 1800  # seconds for a run with no cap


@dataclass(frozen=True)
class Result:
    rate: float
    """Jobs a second."""
    megabytes: float
    """The workers' peak resident memory."""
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
    """From the workers' start, after their imports, to the last outcome stored or to the cap."""
    arguments = [str(jobs), str(contender.concurrency), contender.variant]
    store.clear()
    with ExitStack() as stack:
        # A new folder, where no worker finds a settings file.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="scheduler-bench-")))
        (folder / "seen").write_bytes(bytes(jobs))
        with (folder / "seen").open("r+b") as file:
            seen = stack.enter_context(mmap.mmap(file.fileno(), jobs))
        subprocess.run([*command, "fill", store.fill_url, *arguments], cwd=folder, check=True)
        if (found := store.count(contender.unfinished)) != jobs:
            raise RuntimeError(f"{contender.name} has {found} jobs to run instead of {jobs}.")
        store.settle()
        work, workers = [*command, "work", store.work_url, *arguments], []
        for _ in range(contender.workers):
            worker = subprocess.Popen(work, cwd=folder, stdin=PIPE, stdout=PIPE)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        for worker in workers:
            if (line := worker.stdout.readline()) != b"ready\n":
                raise RuntimeError(f"A worker of {contender.name} did not start: {line!r}")
        return _watch(contender, workers, store, seen, cap)


def _watch(
    contender: Contender,
    workers: list[subprocess.Popen[bytes]],
    store: Store,
    seen: mmap.mmap,
    cap: float | None,
) -> Result:
    processes, jobs, peak = [psutil.Process(worker.pid) for worker in workers], len(seen), 0
    started = time.perf_counter()
    for worker in workers:
        worker.stdin.close()
    while True:
        if any(worker.poll() is not None for worker in workers):
            raise RuntimeError(f"A worker of {contender.name} ended.")
        peak = max(peak, sum(process.memory_info().rss for process in processes))
        all_ran = seen.find(b"\0") < 0
        elapsed = time.perf_counter() - started
        # The store is left alone until the handlers have seen every job, since counting costs time.
        if all_ran and not store.count(contender.unfinished):
            return Result(jobs / elapsed, peak / 1e6, capped=False)
        if elapsed > (cap or PATIENCE):
            for worker in workers:
                worker.kill()
            done = jobs - store.count(contender.unfinished)
            if not cap or not done or (done == jobs and seen.find(b"\0") >= 0):
                raise RuntimeError(
                    f"{contender.name} stored {done} outcomes of {jobs} in {elapsed:.0f} s, "
                    f"and its handler saw {'every' if all_ran else 'not every'} job."
                )
            return Result(done / elapsed, peak / 1e6, capped=True)
        time.sleep(0.002 if all_ran else 0.02)
