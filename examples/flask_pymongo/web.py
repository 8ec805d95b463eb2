"""Run with: gunicorn --preload --workers 3 --threads 4 examples.flask_pymongo.web:web"""

from typing import Any

from flask import Flask, abort, request
from pymongo.client_session import ClientSession

from examples.flask_pymongo.jobs import app, client, count_words, db, index_page
from scheduler import Debounce, InvalidArguments, Job, JobCancelled, JobFailed, Unavailable

web = Flask(__name__)
web.config["MAX_CONTENT_LENGTH"] = 1_000_000

# One schedule, however many processes declare it. With --preload, this runs before the fork.
count_words.sync.every("day at 6am", top=100)


@web.put("/pages/<title>")
def save_page(title: str) -> dict[str, str]:
    text = request.get_data(as_text=True)
    # An editor saves every few seconds. The page is indexed once the typing stops.
    debounce = Debounce(title, "30 seconds", max_wait="5 minutes")

    def store(session: ClientSession) -> Job:
        db.pages.update_one({"_id": title}, {"$set": {"text": text}}, upsert=True, session=session)
        return index_page.options(debounce=debounce, session=session).sync.now(title=title)

    with client.start_session() as session:
        return {"job": session.with_transaction(store).id}


@web.post("/reports")
def start_report() -> tuple[dict[str, str], int]:
    # Everyone who asks while a report is unfinished gets that report.
    job = count_words.options(unique="report").sync.now()
    return {"id": job.id}, 202 if job.created else 200


@web.get("/reports/<job_id>")
def report(job_id: str) -> tuple[dict[str, Any], int]:
    job = app.sync.get(job_id)
    if job is None or job.name != count_words.name:
        abort(404)
    try:
        return {"words": app.sync.result(job.id, timeout=1)}, 200
    except TimeoutError:
        return {"id": job.id}, 202
    except (JobFailed, JobCancelled):
        return {"error": "This report did not finish. Ask for a new one."}, 410


@web.errorhandler(InvalidArguments)
def bad_request(error: InvalidArguments) -> tuple[dict[str, str], int]:
    return {"error": str(error)}, 400


@web.errorhandler(Unavailable)
def unavailable(_: Unavailable) -> tuple[dict[str, str], int]:
    return {"error": "The database does not answer. Try again."}, 503
