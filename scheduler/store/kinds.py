"""Tells the three drivers' objects apart. By class, since Motor answers to any attribute."""

import sys
from typing import Any

from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.synchronous.client_session import ClientSession
from pymongo.synchronous.database import Database

from scheduler.errors import InvalidArguments, InvalidSettings


def is_motor(value: object, kind: str) -> bool:
    # Whoever has a Motor object has imported Motor, so nobody else pays for the import.
    motor = sys.modules.get("motor.motor_asyncio")
    return motor is not None and isinstance(value, getattr(motor, f"AsyncIOMotor{kind}"))


def database_blocks(database: object) -> bool:
    if isinstance(database, Database | AsyncDatabase) or is_motor(database, "Database"):
        return isinstance(database, Database)
    raise InvalidSettings(
        "Scheduler takes a MongoDB URL, or a database of pymongo or Motor such as "
        f'client["shop"], not a {type(database).__name__}.'
    )


def check_session(session: object, *, blocking: bool) -> None:
    if not (
        isinstance(session, ClientSession | AsyncClientSession)
        or is_motor(session, "ClientSession")
    ):
        raise InvalidArguments(
            f"session must be a session of pymongo or Motor, not a {type(session).__name__}."
        )
    if isinstance(session, ClientSession) != blocking:
        call = "await app.now(...)" if blocking else "app.sync.now(...)"
        kind = "async" if blocking else "blocking"
        raise InvalidArguments(f"This session is {kind}, so it needs a call like {call}.")
    if getattr(session, "has_ended", False):
        raise InvalidArguments("This session has ended.")


def may_create_collections(session: Any) -> bool:
    """Whether a transaction is under way, with the read concern that allows it."""
    if not session.in_transaction:
        return False
    # pymongo has no public way to ask either.
    transaction = (session.delegate if is_motor(session, "ClientSession") else session)._transaction
    level = transaction.opts.read_concern.level
    return not transaction.starting() and level in (None, "local")
