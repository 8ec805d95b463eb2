"""Who runs, at which version. Each one's settings are in its script in `workers/`."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks.peers.install import node_folder_with, python_with

WORKERS = Path(__file__).parent / "workers"


@dataclass(frozen=True)
class Contender:
    name: str
    role: Literal["ours", "peer", "bare"]
    database: Literal["mongodb", "redis"]
    script: str
    unfinished: dict[str, Any]
    """What its store counts to find the jobs with no stored success."""
    packages: tuple[str, ...] = ()
    variant: str = "default"
    scale: int = 1
    """The fast ones get a multiple of the backlog, so that their runs last some seconds too."""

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

CONTENDERS = [
    Contender("mongo-scheduler", "ours", "mongodb", "ours.py", _UNFINISHED),
    Contender(
        "mongo-scheduler, batch_lock", "ours", "mongodb", "ours.py", _UNFINISHED,
        variant="batch", scale=4,
    ),
    Contender("bare pymongo, 20 ids at once", "bare", "mongodb", "bare.py", _UNFINISHED),
    Contender(
        "bare pymongo, batches", "bare", "mongodb", "bare.py", _UNFINISHED,
        variant="batch", scale=4,
    ),
    Contender(
        "Agenda 6.2.6", "peer", "mongodb", "on_agenda.mjs", {"lastFinishedAt": None},
        ("agenda@6.2.6", "@agendajs/mongo-backend@4.0.3", "mongodb@7.10.1"),
    ),
    Contender(
        "taskiq-mongodb 0.1.0", "peer", "mongodb", "on_taskiq.py", {},
        ("taskiq-mongodb==0.1.0", "taskiq==0.12.6", "pymongo==4.20.3", _UVLOOP),
    ),
    Contender(
        "arq 0.28.0", "peer", "redis", "on_arq.py", {"arq:queue": "ZCARD"},
        ("arq==0.28.0", "redis==5.3.1", _HIREDIS, _UVLOOP),
    ),
    Contender(
        "SAQ 0.26.4", "peer", "redis", "on_saq.py", {"saq:default:incomplete": "ZCARD"},
        ("saq==0.26.4", "typing-extensions==4.16.0", "redis==8.2.1", _HIREDIS, _UVLOOP),
    ),
    Contender(
        "Celery 5.7.0", "peer", "redis", "on_celery.py", {"celery": "LLEN", "unacked": "HLEN"},
        ("celery[redis]==5.7.0", "kombu==5.7.0", "redis==8.2.1", _HIREDIS),
    ),
    Contender(
        "BullMQ 6.9.0", "peer", "redis", "on_bullmq.mjs",
        {"bull:jobs:wait": "LLEN", "bull:jobs:active": "LLEN", "bull:jobs:failed": "ZCARD"},
        ("bullmq@6.9.0", "ioredis@6.2.0"), scale=4,
    ),
]  # fmt: skip
