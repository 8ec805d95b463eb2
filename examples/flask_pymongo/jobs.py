"""Run with: scheduler worker --app examples.flask_pymongo.jobs:app"""

import os
import re
from typing import Any

from pymongo import MongoClient

from scheduler import Scheduler

URL = os.environ.get("MONGO_URL", "mongodb://127.0.0.1:27017")

# This client must stay unused until gunicorn has forked. The scheduler needs no such care:
# given a URL, it opens a client of its own in each process.
client: MongoClient[dict[str, Any]] = MongoClient(URL, connect=False)
db = client.get_default_database("wiki")
app = Scheduler(URL, database=db.name)


@app.job("index-page", retry=5)
def index_page(title: str) -> None:
    """Reads the page when it runs, so a second run does no harm."""
    if page := db.pages.find_one({"_id": title}):
        words = sorted(set(re.findall(r"\w+", page["text"].casefold())))
        db.pages.update_one({"_id": title}, {"$set": {"words": words}})


@app.job("count-words")
def count_words(top: int = 10) -> dict[str, int]:
    """The words that are on the most pages."""
    rows = db.pages.aggregate([{"$unwind": "$words"}, {"$sortByCount": "$words"}, {"$limit": top}])
    return {row["_id"]: row["count"] for row in rows}
