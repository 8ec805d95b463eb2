"""Times durable steps, in one workflow and in many at once, beside DBOS on PostgreSQL."""

import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from benchmarks.peers.contenders import WORKERS
from benchmarks.peers.install import postgres_programs, python_with
from benchmarks.peers.stores import Mongo, store
from benchmarks.servers import KINDS
from tests.support.postgres import postgres

DBOS = "3.9.0"
SHAPES = ((1, 3000), (20, 500))
"""How many workflows run at once, and the steps of each."""


def compare(runs: int) -> None:
    dbos = [python_with([f"dbos=={DBOS}"]), WORKERS / "steps_dbos.py"]
    ours = [sys.executable, WORKERS / "steps_ours.py"]
    rates: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="scheduler-bench-"))
        url = stack.enter_context(postgres(postgres_programs())).url
        field = [(f"DBOS {DBOS}, {v}, PostgreSQL", dbos, url, v) for v in ("async", "threads")]
        for kind in KINDS:
            server = stack.enter_context(store(kind))
            assert isinstance(server, Mongo)
            for v in ("async", "bare async", "threads", "bare threads"):
                who = "pymongo inserts" if v.startswith("bare") else "mongo-scheduler"
                field.append((f"{who}, {v}, {kind}", ours, server.work_url, v))
        for _ in range(runs):
            for name, command, address, variant in field:
                for workflows, steps in SHAPES:
                    arguments = [address, str(workflows), str(steps), variant]
                    output = subprocess.check_output([*command, *arguments], cwd=folder)
                    rates[name][workflows].append(float(output.split()[-1]))
    print(f"\n{'Steps a second':<52}" + "".join(f"{f'{n} at once':>12}" for n, _ in SHAPES))
    for name, by_shape in rates.items():
        print(f"  {name:<50}" + "".join(f"{median(some):>12,.0f}" for some in by_shape.values()))
