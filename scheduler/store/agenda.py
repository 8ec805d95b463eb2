"""Reads an Agenda collection, and writes its jobs to the scheduler's, each at most once.

A copied job may expire or be removed, so the helper collection `imports` records what was copied. A
copy is written disabled, then recorded, and only then enabled. So wherever an import is
interrupted, no job has run that the next import would copy again.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from bson import ObjectId
from bson.codec_options import TypeRegistry
from pydantic import SecretStr
from pymongo import InsertOne, ReplaceOne
from pymongo.errors import InvalidName

from scheduler.errors import InvalidArguments
from scheduler.model.clock import Clock
from scheduler.model.codec import BSON
from scheduler.settings import Settings
from scheduler.settings.mongo_url import check_mongo_url
from scheduler.store.mongo.connections import Connections
from scheduler.store.mongo.driver import Collection, Document, Driver
from scheduler.store.mongo.errors import DUPLICATE_KEY
from scheduler.store.recurring_rules import SCOPE
from scheduler.store.store import Store

HELPER = "imports"
PAGE = 1000

_IMPORTING = "importing"  # The value of `disabled` on a copy that is not yet recorded.
# Running a job, editing it or depending on it sets one of these fields.
_UNTOUCHED = dict.fromkeys(("rev", "runs", "lockToken", "awaited"))
# Decimals stay as BSON has them, so that a document can be encoded again.
_AS_STORED = BSON.with_options(type_registry=TypeRegistry())


@asynccontextmanager
async def connect(settings: Settings, url: str, *, blocking: bool) -> AsyncIterator[Store]:
    """Connect to another server. The database is the URL's, or else has the app's name for it."""
    try:
        checked = check_mongo_url(SecretStr(str(url)))  # Its errors quote no password.
    except ValueError as error:
        raise InvalidArguments(f"The URL of Agenda's server cannot be used. {error}") from None
    in_url = url.strip().partition("://")[2].partition("?")[0].partition("/")[2]
    where = {"mongo_url": checked, "database": None if in_url else settings.database_name}
    connections = Connections(settings.model_copy(update=where), Clock())
    try:
        yield await connections.store(blocking=blocking)
    finally:
        await connections.close(blocking=blocking)


class Source:
    """Agenda's collection. Nothing here writes to it."""

    def __init__(self, store: Store, database: str | None, collection: str) -> None:
        """Use the connection of `store`, and by default also its database."""
        driver = store.driver
        try:
            self._driver = Driver(
                driver.database if database is None else driver.database.client[database],
                blocking=driver.blocking,
                timeout=driver.timeout,
                write_concern=driver.write_concern,
            )
            self._jobs = Collection(self._driver, collection)
        except (InvalidName, TypeError) as error:
            raise InvalidArguments(f"That cannot be where Agenda's jobs are: {error}.") from None

    async def check_against(self, target: Store) -> None:
        """Refuse a collection that does not exist, or that is the scheduler's own."""
        identity = await _identity(self._jobs, self._driver)
        database = self._driver.database
        if identity is None:
            names = await self._driver.call(
                database.list_collection_names, authorizedCollections=True
            )
            raise InvalidArguments(
                f"The database {database.name!r} has no collection {self._jobs.name!r}. It has "
                f"{', '.join(map(repr, sorted(names)[:20])) or 'none'}. "
                "Say where Agenda's jobs are with --from, --from-database or --from-url."
            )
        # Compare the collections' UUIDs, because one server can have many URLs.
        same_database = database.name == target.driver.database.name
        if same_database and identity == await _identity(target.jobs, target.driver):
            raise InvalidArguments(
                f"{self._jobs.name!r} is the scheduler's own collection. Import from Agenda's, "
                "or give the scheduler another with SCHEDULER_COLLECTION."
            )

    async def size(self) -> int:
        reply = await self._driver.call(self._driver.database.command, "count", self._jobs.name)
        return int(reply["n"])

    async def pages(self) -> AsyncIterator[list[Document]]:
        """Every document in the order of ids, at most 16 MB at a time."""
        find: Document = {"find": self._jobs.name, "sort": {"_id": 1}, "hint": {"_id": 1}}
        find |= {"limit": PAGE, "batchSize": PAGE, "singleBatch": True}
        rest: Document = {}
        while True:
            reply = await self._driver.call(
                self._driver.database.command, find | rest, codec_options=_AS_STORED
            )
            if not (page := reply["cursor"]["firstBatch"]):
                return
            yield page
            # Outside `$expr`, `$gt` would stop at the first id of another type.
            last = page[-1]["_id"]
            rest = {"filter": {"$expr": {"$gt": ["$_id", {"$literal": last}]}}}

    async def repeats_once(self, name: str) -> bool:
        """Whether at most one job of this name repeats."""
        either = [{field: {"$ne": None}} for field in ("repeatInterval", "repeatAt")]
        return await self._jobs.count({"name": name, "$or": either}, limit=2) < 2


async def _identity(collection: Collection, driver: Driver) -> Document | None:
    rows = await driver.rows(driver.database.list_collections, filter={"name": collection.name})
    return {"uuid": rows[0].get("info", {}).get("uuid")} if rows else None


class PreviousCopy(NamedTuple):
    """What an earlier import left for one of Agenda's ids."""

    name: str
    fingerprint: bytes | None
    """Of Agenda's document when it was copied. None if that import stopped before recording it."""
    replaceable: bool
    """Whether the copy exists, and has not been run, edited or depended on."""
    importing: bool
    """Whether the copy is still disabled by an import."""


class Copy(NamedTuple):
    """A job to write. It `replaces` a previous copy, or else is new."""

    document: Document
    fingerprint: bytes
    replaces: bool


class ImportRecord(NamedTuple):
    """A row of the `imports` collection. It `replaces` an earlier row, or else is new."""

    id: ObjectId
    name: str
    fingerprint: bytes
    replaces: bool


async def previous_copies(store: Store, ids: Sequence[ObjectId]) -> dict[ObjectId, PreviousCopy]:
    which = {"_id": {"$in": ids}}
    recorded = {row["_id"]: row for row in await store.helper(HELPER).find(which)}
    fields = dict.fromkeys(("name", "disabled", "rev", "lockToken", "awaited", "runs.attempt"), 1)
    found = {
        key: PreviousCopy(row["name"], row["print"], False, False) for key, row in recorded.items()
    }
    for job in await store.jobs.find(which, fields):
        found[job["_id"]] = PreviousCopy(
            job.get("name", ""),
            recorded.get(job["_id"], {}).get("print"),
            replaceable=not job.keys() & _UNTOUCHED.keys(),
            importing=job.get("disabled") == _IMPORTING,
        )
    return found


async def schedule_ids(store: Store, jobs: Sequence[Document]) -> dict[tuple[str, str], ObjectId]:
    """The ids of the stored schedules that have the name and key of any of these jobs."""
    keys: dict[str, list[str]] = {}
    for job in jobs:
        keys.setdefault(job["name"], []).append(job["key"])
    either = [{"name": n, "key": {"$in": some}, "keyScope": SCOPE} for n, some in keys.items()]
    rows = await store.jobs.find({"$or": either}, {"name": 1, "key": 1}) if either else []
    return {(row["name"], row["key"]): row["_id"] for row in rows}


async def write(store: Store, copies: Sequence[Copy]) -> dict[int, str]:
    """Write the copies, disabled. Return the index of each one that is refused, with the reason."""
    operations: list[Any] = []
    for document, _, replaces in copies:
        if document["state"] == "queued" and "disabled" not in document:
            document = document | {"disabled": _IMPORTING}
        if replaces:
            # If the copy was changed meanwhile, the upsert fails with a duplicate key. A plain
            # replace would match nothing, and a bulk write does not say which operation did.
            guard = {"_id": document["_id"], "name": document["name"], **_UNTOUCHED}
            operations.append(ReplaceOne(guard, document, upsert=True))
        else:
            operations.append(InsertOne(document))
    refused = (await store.jobs.bulk(operations)).refused if operations else {}
    raced = "Another process wrote this job at the same moment. Repeat the import."
    return {
        index: raced if fault["code"] == DUPLICATE_KEY else f"MongoDB refused: {fault['errmsg']}"
        for index, fault in refused.items()
    }


async def record(store: Store, copied: Sequence[ImportRecord]) -> None:
    operations: list[Any] = []
    for job_id, name, fingerprint, replaces in copied:
        row = {"_id": job_id, "name": name, "print": fingerprint}
        operations.append(ReplaceOne({"_id": job_id}, row) if replaces else InsertOne(row))
    if operations:
        (await store.helper(HELPER).bulk(operations)).duplicates()


async def enable_copies(store: Store, ids: Sequence[ObjectId]) -> None:
    if ids:
        disabled = {"_id": {"$in": ids}, "disabled": _IMPORTING}
        await store.jobs.update_many(disabled, {"$unset": {"disabled": ""}}, hint="_id_")
