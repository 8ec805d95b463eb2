"""One awaitable interface over pymongo's two clients and Motor.

With the blocking client, no coroutine here ever suspends. So `step` can run the same store code
without an event loop, and each call is written only once.
"""

import asyncio
import inspect
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import pymongo
from pymongo import errors
from pymongo.read_concern import ReadConcern

from scheduler.errors import InvalidSettings, Refused, Unavailable
from scheduler.model.codec import BSON
from scheduler.model.redact import redact
from scheduler.store.mongo.latency import Latency

Document = dict[str, Any]
Filter = Mapping[str, Any]

T = TypeVar("T")

DUPLICATE_KEY = 11000
_TIME_LIMIT = 50
# The error codes of a server that is shutting down, is stepping down or cannot be reached.
_TRANSIENT_CODES = {6, 7, 89, 91, 133, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}
# A shard is too busy to move a name, is moving another, or has interrupted a write for a move.
_TRANSIENT_CODES |= {24, 117, 175}


def step(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that uses a blocking driver."""
    try:
        call.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    call.close()
    raise RuntimeError("A blocking call tried to wait on an event loop.")


class Duplicate(Refused):
    """A unique index refused a write."""


class Slow(Unavailable):
    """The server was reached, but took too long, as when an open transaction holds a job."""


class Written(NamedTuple):
    """What a bulk write did. The keys are positions in the list of operations."""

    matched: int
    upserted: set[int]
    refused: dict[int, Document]

    def duplicates(self) -> list[int]:
        """The operations that a unique index refused. Any other refusal is raised."""
        for fault in self.refused.values():
            if fault["code"] != DUPLICATE_KEY:
                raise Refused(f"MongoDB refused: {fault['errmsg']}")
        return list(self.refused)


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

    async def sleep(self, seconds: float) -> None:
        if self.blocking:
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)

    def within(self, seconds: float) -> AbstractContextManager[None]:
        """Give the calls in a `with` block a shorter timeout than usual."""
        return pymongo.timeout(seconds)

    async def call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            with pymongo.timeout(self.timeout):
                result = method(*args, session=self.session, **options)
                return result if self.blocking else await result
        except errors.PyMongoError as error:
            raise self._translate(error) from None

    async def rows(self, method: Callable[..., Any], *args: Any, **options: Any) -> list[Document]:
        """Call a method that gives a cursor, and read it to its end."""
        try:
            with pymongo.timeout(self.timeout):
                cursor = method(*args, session=self.session, **options)
                if inspect.isawaitable(cursor):
                    cursor = await cursor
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
                raise self._unavailable("no reply came") from None
            except errors.PyMongoError as error:
                raise self._translate(error) from None
        if fault := reply.get("writeConcernError"):
            raise self._unavailable(fault["errmsg"])
        self.latency.write.add(time.monotonic() - sent)
        return reply

    async def changes(self, name: str, stages: Sequence[Filter]) -> AsyncGenerator[Document | None]:
        """A collection's change stream. Yields None when it opens, and after each idle second."""
        try:
            opening = self.database[name].watch(stages, max_await_time_ms=1000)
            async with await opening if inspect.isawaitable(opening) else opening as stream:
                yield None
                while stream.alive:
                    yield await stream.try_next()
        except errors.PyMongoError as error:
            raise self._translate(error) from None

    def _translate(self, error: errors.PyMongoError) -> Exception:
        if self.session is not None and error.has_error_label("TransientTransactionError"):
            return error  # The caller's `with_transaction` looks for this label.
        if isinstance(error, errors.BulkWriteError):
            first: Document = next(iter(error.details["writeErrors"]), {})
            error = _transient_error(error) or errors.WriteError(first["errmsg"], first["code"])
        # pymongo appends the whole topology or reply, which may hold users' data.
        cause = redact(str(error))
        for appendix in (" (configured timeouts", ", Timeout:", ", full error"):
            cause = cause.partition(appendix)[0]
        code = getattr(error, "code", None)
        if code == DUPLICATE_KEY:
            return Duplicate(cause)
        if isinstance(error, errors.ExecutionTimeout | errors.NetworkTimeout):
            return self._unavailable(cause, Slow)
        if isinstance(error, errors.ConfigurationError):
            # A failed DNS look-up for mongodb+srv:// is transient, and is raised while the driver
            # handles dnspython's error. A missing package or a rejected option is permanent.
            if type(error.__context__).__module__.startswith("dns."):
                return self._unavailable(cause)
            return InvalidSettings(f"mongo_url cannot be used: {cause}")
        if (
            error.timeout
            or isinstance(error, errors.ConnectionFailure | errors.WriteConcernError)
            or code in _TRANSIENT_CODES
        ):
            return self._unavailable(cause)
        return Refused(f"MongoDB refused: {cause}")

    def _unavailable(self, cause: str, kind: type[Unavailable] = Unavailable) -> Unavailable:
        servers = self.database.client.topology_description.server_descriptions()
        where = ", ".join(f"{host}:{port}" for host, port in servers)
        return kind(f"MongoDB at {where} did not answer in time: {cause}")


class Collection:
    """The operations that the store uses on one collection, for any kind of driver."""

    def __init__(self, driver: Driver, name: str) -> None:
        self.name = name
        self._driver = driver
        self._raw = driver.database[name]

    async def find(self, query: Filter, fields: Filter | None = None, **how: Any) -> list[Document]:
        # Ask for all documents in one reply. By default, the first reply holds only 101.
        batch = how.get("limit", 100_000) + 1
        return await self._driver.rows(self._raw.find, query, fields, batch_size=batch, **how)

    async def find_one(
        self, query: Filter, fields: Filter | None = None, **how: Any
    ) -> Document | None:
        found: Document | None = await self._driver.call(self._raw.find_one, query, fields, **how)
        return found

    async def aggregate(self, pipeline: Sequence[Filter], **how: Any) -> list[Document]:
        return await self._driver.rows(self._raw.aggregate, pipeline, **how)

    async def distinct(self, field: str, query: Filter) -> list[str]:
        """The field's values that are text."""
        values = await self._driver.call(self._raw.distinct, field, query)
        return [value for value in values if isinstance(value, str)]

    async def count(self, query: Filter, **how: Any) -> int:
        return int(await self._driver.call(self._raw.count_documents, query, **how))

    async def insert(self, document: Document) -> None:
        await self._driver.call(self._raw.insert_one, document)

    async def insert_many(self, documents: Sequence[Document]) -> None:
        await self._driver.call(self._raw.insert_many, documents)

    async def update(self, query: Filter, change: Any, **how: Any) -> Document | None:
        """Change one document, and return it as it is afterwards."""
        found: Document | None = await self._driver.call(
            self._raw.find_one_and_update, query, change, return_document=True, **how
        )
        return found

    async def update_one(self, query: Filter, change: Any, **how: Any) -> None:
        await self._driver.call(self._raw.update_one, query, change, **how)

    async def update_each(self, changes: Sequence[tuple[Filter, Any]]) -> None:
        """Several `update_many` calls in one, each with `_id` in its filter."""
        operations = [pymongo.UpdateMany(query, change, hint="_id_") for query, change in changes]
        (await self.bulk(operations)).duplicates()

    async def update_many(self, query: Filter, change: Any, **how: Any) -> int:
        result = await self._driver.call(self._raw.update_many, query, change, **how)
        return int(result.matched_count)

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

    def _bulk(self, operations: Sequence[Any], session: Any) -> Any:
        write = self._write_bulk(operations, session)
        return step(write) if self._driver.blocking else write

    async def _write_bulk(self, operations: Sequence[Any], session: Any) -> Any:
        try:
            result = self._raw.bulk_write(operations, ordered=False, session=session)
            return (result if self._driver.blocking else await result).bulk_api_result
        except errors.BulkWriteError as error:
            if _transient_error(error):
                raise
            return error.details


def _transient_error(error: errors.BulkWriteError) -> errors.OperationFailure | None:
    """The error in a bulk write's reply that the server's state caused, and not one operation."""
    for fault in error.details["writeConcernErrors"]:
        return errors.WriteConcernError(fault["errmsg"], fault["code"])
    for fault in error.details["writeErrors"]:
        if fault["code"] == _TIME_LIMIT:
            return errors.ExecutionTimeout(fault["errmsg"], _TIME_LIMIT)
        if fault["code"] in _TRANSIENT_CODES:
            return errors.OperationFailure(fault["errmsg"], fault["code"])
    return None
