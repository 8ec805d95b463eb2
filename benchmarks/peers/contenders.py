"""Who runs, at which version. Each one's settings are in its script in `workers/`."""

import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from benchmarks.peers.install import node_folder_with, python_with
from benchmarks.servers import KINDS

CONCURRENCY = 20
WORKERS = Path(__file__).parent / "workers"


@dataclass(frozen=True)
class Contender:
    name: str
    role: Literal["ours", "peer", "bare"]
    servers: tuple[str, ...]
    script: str
    unfinished: dict[str, Any]
    """What its store counts to find the jobs with no stored success."""
    packages: tuple[str, ...] = ()
    variant: str = "default"
    scale: int = 1
    """The fast ones get a multiple of the backlog, so that their runs last some seconds too."""
    concurrency: int = CONCURRENCY
    workers: int = 1

    @property
    def needs_node(self) -> bool:
        return self.script.endswith(".mjs")

    def install(self) -> list[str | Path]:
        """The command that runs its script."""
        script = WORKERS / self.script
        if not self.needs_node:
            return [python_with(self.packages) if self.packages else sys.executable, script]
        # Node looks for packages beside the script.
        folder = node_folder_with(self.packages)
        for file in (script, WORKERS / "harness.mjs"):
            shutil.copy(file, folder)
        return ["node", folder / self.script]


_UNFINISHED = {"name": "noop", "state": {"$ne": "succeeded"}}
_UVLOOP, _HIREDIS = "uvloop==0.24.0", "hiredis==3.5.0"

_BULLMQ = ("bullmq@6.9.0", "ioredis@6.2.0")
_BULLMQ_KEYS = {"bull:jobs:wait": "LLEN", "bull:jobs:active": "LLEN", "bull:jobs:failed": "ZCARD"}

DEFAULT = Contender("mongo-scheduler", "ours", KINDS, "ours.py", _UNFINISHED)
BATCH = replace(DEFAULT, name="mongo-scheduler, batch_lock", variant="batch", scale=4)
FOUR = replace(BATCH, name="mongo-scheduler, batch_lock, 4 workers", workers=4)
BULK = replace(BATCH, name="mongo-scheduler, bulk, keep=0", variant="bulk", unfinished={})
BARE = Contender("bare pymongo, 20 ids at once", "bare", KINDS, "bare.py", _UNFINISHED)
BARE_BATCH = replace(BARE, name="bare pymongo, batches", variant="batch", scale=4)
BARE_DELETE = replace(
    BARE_BATCH, name="bare pymongo, batches, deleting", variant="delete", unfinished={}
)
PGQUEUER = Contender(
    "PgQueuer 1.6.0, batch_size=500", "peer", ("postgres",), "on_pgqueuer.py", {"pgqueuer": "true"},
    ("pgqueuer==1.6.0", "asyncpg==0.32.0", _UVLOOP), scale=4,
)  # fmt: skip
# Its guide advises a concurrency of 100 to 300. More jobs at once also share each flush.
DURABLE_BULLMQ = Contender(
    "BullMQ 6.9.0, concurrency 300", "peer", ("redis-fsync",), "on_bullmq.mjs", _BULLMQ_KEYS,
    _BULLMQ, scale=4, concurrency=300,
)  # fmt: skip

CONTENDERS = [
    DEFAULT, BATCH, FOUR, BULK, BARE, BARE_BATCH, BARE_DELETE,
    Contender(
        "Agenda 6.2.6", "peer", KINDS, "on_agenda.mjs", {"lastFinishedAt": None},
        ("agenda@6.2.6", "@agendajs/mongo-backend@4.0.3", "mongodb@7.10.1"),
    ),
    Contender(
        "taskiq-mongodb 0.1.0", "peer", KINDS, "on_taskiq.py", {},
        ("taskiq-mongodb==0.1.0", "taskiq==0.12.6", "pymongo==4.20.3", _UVLOOP),
    ),
    Contender(
        "arq 0.28.0", "peer", ("redis",), "on_arq.py", {"arq:queue": "ZCARD"},
        ("arq==0.28.0", "redis==5.3.1", _HIREDIS, _UVLOOP),
    ),
    Contender(
        "SAQ 0.26.4", "peer", ("redis",), "on_saq.py", {"saq:default:incomplete": "ZCARD"},
        ("saq==0.26.4", "typing-extensions==4.16.0", "redis==8.2.1", _HIREDIS, _UVLOOP),
    ),
    Contender(
        "Celery 5.7.0", "peer", ("redis",), "on_celery.py", {"celery": "LLEN", "unacked": "HLEN"},
        ("celery[redis]==5.7.0", "kombu==5.7.0", "redis==8.2.1", _HIREDIS),
    ),
    Contender(
        "BullMQ 6.9.0", "peer", ("redis",), "on_bullmq.mjs", _BULLMQ_KEYS, _BULLMQ, scale=4,
    ),
    DURABLE_BULLMQ,
    PGQUEUER,
    Contender(
        "Procrastinate 3.10.0", "peer", ("postgres",), "on_procrastinate.py",
        {"procrastinate_jobs": "status <> 'succeeded'"},
        ("procrastinate==3.10.0", "psycopg[binary]==3.3.11", "psycopg-pool==3.3.4", _UVLOOP),
    ),
]  # fmt: skip
