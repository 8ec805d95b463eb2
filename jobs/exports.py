"""A nightly export of a collection to a file."""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from bson.json_util import CANONICAL_JSON_OPTIONS, dumps

from jobs import app
from jobs.resources import database, settings
from scheduler import current_job

log = logging.getLogger(__name__)


@app.job("export-collection", every="0 3 * * *", timezone="UTC")
def export_collection() -> str | None:
    """Write one document per line, in the form that `mongoimport` reads."""
    if settings.export_dir is None:
        log.info("Nothing was exported: set JOBS_EXPORT_DIR")
        return None
    name = settings.export_collection
    target = settings.export_dir / f"{name}-{current_job().scheduled_at:%Y-%m-%d}.jsonl"
    target.parent.mkdir(parents=True, exist_ok=True)
    # Written beside the target and then renamed, so that no reader sees half a file.
    with TemporaryDirectory(dir=target.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, target.name)
        with partial.open("w", encoding="utf-8") as file:
            for document in database()[name].find().sort("_id"):
                print(dumps(document, json_options=CANONICAL_JSON_OPTIONS), file=file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    return str(target)
