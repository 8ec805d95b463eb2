"""The database, the scheduler on top of it, and the jobs."""

import os
import smtplib
from email.message import EmailMessage
from email.utils import formatdate
from typing import Any

from gridfs import AsyncGridFSBucket
from pymongo import AsyncMongoClient

from scheduler import Scheduler, current_job

URL = os.environ.get("MONGO_URL", "mongodb://127.0.0.1:27017")
client: AsyncMongoClient[dict[str, Any]] = AsyncMongoClient(URL)
db = client.get_default_database("shop")
# With the URL, the worker renews its locks on a thread, however busy the event loop is.
app = Scheduler(db, mongo_url=URL)


@app.job("send-welcome", priority="high", retry=8)
def send_welcome(email: str) -> None:
    """A plain function runs on a thread, so smtplib holds up no request."""
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "hello@example.com", email, "Welcome"
    mail["Date"] = formatdate()
    # A job can run twice. With one id, mailboxes can drop the copy.
    mail["Message-ID"] = f"<{current_job().id}@example.com>"
    mail.set_content("Thank you for signing up.\n")
    with smtplib.SMTP("127.0.0.1", int(os.environ.get("SMTP_PORT", "8025")), timeout=30) as smtp:
        smtp.send_message(mail)


@app.job("export-orders", concurrency=2, retry=3)
async def export_orders() -> int:
    """Write a CSV file to GridFS, where any web process finds it by the job's id."""
    job, total, done = current_job(), await db.orders.count_documents({}), 0
    orders = db.orders.find(batch_size=1000).sort("_id")
    # A second run adds a newer file of the same name, and a download takes the newest.
    async with AsyncGridFSBucket(db).open_upload_stream(job.id) as file:
        await file.write(b"order,cents\n")
        while batch := await orders.to_list(1000):
            await file.write("".join(f"{o['_id']},{o['cents']}\n" for o in batch).encode())
            done += len(batch)
            job.progress(100 * done / max(total, done), f"{done:,} orders")
    return done
