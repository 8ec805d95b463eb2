"""One awaitable interface over pymongo's two clients and Motor.

With the blocking client, no coroutine here ever suspends. So `run_blocking` can run the same store
code without an event loop, and each call is written only once.
"""

import asyncio
import inspect
import math
import time
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Container,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import bson
import pymongo
from bson.codec_options import TypeRegistry
from pymongo import errors
from pymongo.read_concern import ReadConcern

from scheduler.blocking import pause, run_blocking
from scheduler.model.codec import BSON, as_read
from scheduler.store.mongo.errors import (
    DOCUMENT_CODES,
    DUPLICATE_KEY,
    Duplicate,
    MissingIndex,
    no_answer,
    refusal,
    transient_in,
    translate,
)
from scheduler.store.mongo.latency import Latency

Document = dict[str, Any]
Filter = Mapping[str, Any]

T = TypeVar("T")

_WHOLE = 100_000
"""A batch size that asks for all documents in one reply. By default, the first holds only 101."""

TWINS = {"parents": "parents_partial", "tend": "tend_partial"}
"""The strict Stable API ignores sparse indexes. Such a client uses a partial twin of each."""
_OPTIONAL_HINTS = ("listing", "schedules", "failing", "errors", "disabled")
"""A query that names one of these indexes runs without it while it is missing."""

# With a codec that decodes, pymongo leaves the reply of a `findAndModify` undecoded around its
# document, and then crashes on a write concern error in it. So this codec only encodes.
_ENCODE_ONLY = BSON.with_options(
    type_registry=TypeRegistry(
        fallback_encoder=lambda value: bson.decode(bson.encode({"": value}, codec_options=BSON))[""]
    )
)


def answer_limit(wait: float) -> float | None:
    """The seconds that MongoDB gets in a call that waits so long. None leaves the usual timeout.

    A call that does not wait tries once. A very short wait must still have time to connect.
    """
    return max(wait, 1.0) if 0 < wait < math.inf else None


class Written(NamedTuple):
    """What a bulk write did. The keys are positions in the list of operations."""

    matched: int
    upserted: set[int]
    refused: dict[int, Document]

    def duplicates(self) -> list[int]:
        """The operations that a unique index refused. Any other refusal is raised."""
        self.check({DUPLICATE_KEY})
        return list(self.refused)

    def check(self, allowed: Container[int] = DOCUMENT_CODES) -> None:
        """Raise for any refusal that may pass, which is one that its document did not cause."""
        for fault in self.refused.values():
            if fault["code"] not in allowed:
                raise refusal(fault["code"], fault["errmsg"])


class Driver:
    """Wraps a database of pymongo or Motor, with the store's options, timeout and error types."""

    def __init__(
        self,
        database: Any,
        *,
        blocking: bool,
        timeout: float,
        write_concern: pymongo.WriteConcern,
        latency: Latency | None = None,
        session: Any = None,
    ) -> None:
        self.database = database.with_options(
            codec_options=BSON,
            read_preference=pymongo.ReadPreference.PRIMARY,
            write_concern=write_concern,
            read_concern=ReadConcern(),
        )
        self.blocking = blocking
        self.timeout = timeout
        self.write_concern = write_concern
        self.latency = latency or Latency(timeout)
        self.session = session
        self.missed_index = False
        """Whether a query has named an index that is missing."""

    @cached_property
    def strict(self) -> bool:
        """Whether the client allows only the Stable API."""
        api = self.database.client.options.pool_options.server_api
        return bool(api and api.strict)

    async def sleep(self, seconds: float) -> None:
        await pause(self.blocking, seconds)

    def within(self, seconds: float | None) -> AbstractContextManager[None]:
        """Give the calls in a `with` block a shorter timeout than usual."""
        return pymongo.timeout(seconds)

    async def call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            with pymongo.timeout(self.timeout):
                result = method(*args, session=self.session, **options)
                return result if self.blocking else await result
        except errors.PyMongoError as error:
            raise self._translate(error) from None

    async def settled(self, value: Any) -> Any:
        """What a driver's method has returned, which only some drivers make awaitable."""
        return await value if inspect.isawaitable(value) else value

    async def commit(self) -> None:
        """Commit the session's transaction. If that raises `Unavailable`, it may have worked."""
        try:
            with pymongo.timeout(self.timeout):
                await self.settled(self.session.commit_transaction())
        except errors.PyMongoError as error:
            raise self._translate(error) from None

    async def call_without_limit(self, method: Callable[..., Any], *args: Any) -> None:
        """For work that the server would abort at a time limit, and so never finish."""
        try:
            with pymongo.timeout(0):  # This also turns off a `timeoutMS` in the URL.
                result = method(*args)
                if not self.blocking:
                    await result
        except errors.PyMongoError as error:
            raise self._translate(error) from None

    async def rows(self, method: Callable[..., Any], *args: Any, **options: Any) -> list[Document]:
        """Call a method that gives a cursor, and read it to its end."""
        try:
            with pymongo.timeout(self.timeout):
                cursor = await self.settled(method(*args, session=self.session, **options))
                rows: list[Document] = cursor.to_list() if self.blocking else await cursor.to_list()
                return rows
        except errors.PyMongoError as error:
            raise self._translate(error) from None

    async def write_once(self, command: Document, server_seconds: float) -> Document:
        """Send a write that the server aborts after `server_seconds`, with no automatic retry.

        A retryable `findAndModify` would cost a replica set two extra writes.
        """
        command["writeConcern"] = self.write_concern.document
        command["maxTimeMS"] = int(server_seconds * 1000)
        sent = time.monotonic()
        if self.blocking:
            reply: Document = await self.call(self.database.command, command, codec_options=BSON)
        else:
            try:
                # pymongo's own timeout would replace maxTimeMS.
                async with asyncio.timeout(self.timeout):
                    reply = await self.database.command(command, codec_options=BSON)
            except TimeoutError:
                raise no_answer(self._address, "no reply came") from None
            except errors.PyMongoError as error:
                raise self._translate(error) from None
        if fault := reply.get("writeConcernError"):
            raise no_answer(self._address, fault["errmsg"])
        self.latency.write.add(time.monotonic() - sent)
        return reply

    async def changes(self, name: str, stages: Sequence[Filter]) -> AsyncGenerator[Document | None]:
        """A collection's change stream. Yields None when it opens, and after 2 idle seconds."""
        try:
            opening = self.database[name].watch(stages, max_await_time_ms=2000)
            async with await self.settled(opening) as stream:
                yield None
                while stream.alive:
                    yield await stream.try_next()
        except errors.PyMongoError as error:
            raise self._translate(error) from None

    def _translate(self, error: errors.PyMongoError) -> Exception:
        if self.session is not None and error.has_error_label("TransientTransactionError"):
            return error  # The caller's `with_transaction` looks for this label.
        return translate(error, self._address)

    @property
    def _address(self) -> str:
        servers = self.database.client.topology_description.server_descriptions()
        return ", ".join(f"{host}:{port}" for host, port in servers)


class Collection:
    """The operations that the store uses on one collection, for any kind of driver."""

    def __init__(self, driver: Driver, name: str) -> None:
        self.name = name
        self._driver = driver
        self._raw = driver.database[name]

    async def find(self, query: Filter, fields: Filter | None = None, **how: Any) -> list[Document]:
        batch = how.get("limit", _WHOLE) + 1
        read = partial(self._driver.rows, self._raw.find, query, fields, batch_size=batch)
        return await self._hinted(read, how)

    async def find_one(
        self, query: Filter, fields: Filter | None = None, **how: Any
    ) -> Document | None:
        read = partial(self._driver.call, self._raw.find_one, query, fields)
        found: Document | None = await self._hinted(read, how)
        return found

    async def aggregate(self, pipeline: Sequence[Filter], **how: Any) -> list[Document]:
        return await self._hinted(partial(self._driver.rows, self._raw.aggregate, pipeline), how)

    async def distinct(self, field: str, query: Filter, **how: Any) -> list[str]:
        """The field's values that are text, sorted. An index scan skips from one to the next.

        The `distinct` command is not in the Stable API, and fails past 16 MB. An aggregation gives
        its values in as many replies as they need.
        """
        stages: list[Filter] = [{"$match": query}, {"$group": {"_id": f"${field}"}}]
        rows = await self.aggregate(stages, batchSize=_WHOLE, **how)
        return sorted(row["_id"] for row in rows if isinstance(row["_id"], str))

    async def count(self, query: Filter, **how: Any) -> int:
        read = partial(self._driver.call, self._raw.count_documents, query)
        return int(await self._hinted(read, how))

    async def insert(self, document: Document) -> None:
        await self._driver.call(self._raw.insert_one, document)

    async def insert_many(self, documents: Sequence[Document]) -> None:
        await self._driver.call(self._raw.insert_many, documents)

    async def insert_each(self, documents: Sequence[Document]) -> list[int]:
        """Insert in any order, and return the positions of those that a unique index refused."""
        if len(documents) > 1:
            return (await self.bulk([pymongo.InsertOne(one) for one in documents])).duplicates()
        try:
            await self.insert(documents[0])  # It takes less time in Python than a bulk write.
        except Duplicate:
            return [0]
        return []

    async def update(self, query: Filter, change: Any, **how: Any) -> Document | None:
        """Change one document, and return it as it is afterwards."""
        update = self._raw.with_options(codec_options=_ENCODE_ONLY).find_one_and_update
        found = await self._driver.call(update, query, change, return_document=True, **how)
        return None if found is None else as_read(found)

    async def update_one(self, query: Filter, change: Any, **how: Any) -> None:
        await self._driver.call(self._raw.update_one, query, change, **how)

    async def update_each(self, changes: Sequence[tuple[Filter, Any]]) -> None:
        """Several `update_many` calls in one, each with `_id` in its filter."""
        operations = [pymongo.UpdateMany(query, change, hint="_id_") for query, change in changes]
        (await self.bulk(operations)).duplicates()

    async def update_many(self, query: Filter, change: Any, **how: Any) -> int:
        write = partial(self._driver.call, self._raw.update_many, query, change)
        return int((await self._hinted(write, how)).matched_count)

    async def delete(self, query: Filter) -> int:
        return int((await self._driver.call(self._raw.delete_many, query)).deleted_count)

    async def bulk(self, operations: Sequence[Any]) -> Written:
        """Write in any order. If the server refuses one operation, the others still run."""
        reply = await self._driver.call(self._bulk, operations)
        return Written(
            reply["nMatched"] + reply["nRemoved"],
            {row["index"] for row in reply["upserted"]},
            {row["index"]: row for row in reply["writeErrors"]},
        )

    async def create_indexes(self, indexes: Sequence[pymongo.IndexModel]) -> None:
        await self._driver.call(self._raw.create_indexes, indexes)

    async def index_names(self) -> list[str]:
        return list(await self._driver.call(self._raw.index_information))

    async def _hinted(self, call: Callable[..., Awaitable[T]], how: dict[str, Any]) -> T:
        """Make a call with the options in `how`, whose hint may name a missing index."""
        if self._driver.strict and (twin := TWINS.get(how.get("hint", ""))):
            how["hint"] = twin
        try:
            return await call(**how)
        except MissingIndex:
            self._driver.missed_index = True
            if how.pop("hint", None) not in _OPTIONAL_HINTS:
                raise
        return await call(**how)

    def _bulk(self, operations: Sequence[Any], session: Any) -> Any:
        write = self._write_bulk(operations, session)
        return run_blocking(write) if self._driver.blocking else write

    async def _write_bulk(self, operations: Sequence[Any], session: Any) -> Any:
        try:
            result = self._raw.bulk_write(operations, ordered=False, session=session)
            return (result if self._driver.blocking else await result).bulk_api_result
        except errors.BulkWriteError as error:
            if transient_in(error):
                raise
            return error.details
