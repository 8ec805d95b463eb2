"""The smallest recurring job: it shows that a worker is alive."""

import logging

from jobs import app

log = logging.getLogger(__name__)


@app.job(every="5 seconds", run_now=True)
async def pulse() -> None:
    log.info("The scheduler is running")
