"""What the public calls say of a database, as JSON values. As a script, it saves `reading.json`."""

import asyncio
import json
from pathlib import Path

from scheduler import Scheduler


async def read(app):
    jobs = [job async for job in app.jobs()]
    later = await app.later_runs(job.id for job in jobs if job.name.startswith("tick-"))
    stats = {name: counts.to_dict() for name, counts in (await app.stats()).items()}
    for counts in stats.values():
        del counts["oldest_due_age"]  # It grows between two readings.
    history = [tally for tally in await app.history() if tally.succeeded or tally.failed]
    return {
        "jobs": {job.id: job.to_dict() for job in jobs},
        # JSON would hide a change of type, such as a date that is read as text.
        "values": {job.id: repr([job.data, job.meta, job.result]) for job in jobs},
        "later_runs": {id: [run.isoformat() for run in runs] for id, runs in later.items()},
        "stats": stats,
        "history": [tally.to_dict() for tally in history],
        "paused": await app.paused(),
        "tasks": (await app.tasks("crawl").counts())._asdict(),
    }


if __name__ == "__main__":
    Path("reading.json").write_text(json.dumps(asyncio.run(read(Scheduler()))))
