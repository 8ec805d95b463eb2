"""Makes a replica set of running servers."""

import time
from typing import Any

from pymongo import MongoClient
from pymongo.errors import AutoReconnect, OperationFailure

from scheduler.local.binary import LocalMongoError
from scheduler.local.mongod import Mongod

_ALREADY_INITIALIZED = 23
_PATIENCE = 60  # seconds


def initiate(first: Mongod, *others: Mongod, election_timeout: float = 2) -> str:
    """Join running members into their replica set, wait for its primary, and return its URL.

    A set that exists is left as it is, so after a restart this only waits. `election_timeout` is
    how many seconds the members do without a primary before they elect one.
    """
    members = (first, *others)
    config = {
        "_id": first.replica_set,
        "members": [{"_id": n, "host": member.address} for n, member in enumerate(members)],
        "settings": {"electionTimeoutMillis": round(election_timeout * 1000)},
    }
    try:
        _command(first, "replSetInitiate", config)
    except OperationFailure as error:
        if error.code != _ALREADY_INITIALIZED:
            raise LocalMongoError(f"Cannot form the replica set: {error}") from error
    deadline = time.monotonic() + _PATIENCE
    while not any(map(_is_primary, members)):
        if time.monotonic() > deadline:
            raise LocalMongoError(f"The replica set elected no primary. See {first.log}.")
        time.sleep(0.05)
    hosts = ",".join(member.address for member in members)
    return f"mongodb://{hosts}/?replicaSet={first.replica_set}"


def _is_primary(member: Mongod) -> bool:
    try:
        return bool(member.pid and _command(member, "hello")["isWritablePrimary"])
    except AutoReconnect:  # a member drops connections as it changes state
        return False


def _command(member: Mongod, name: str, value: object = 1) -> dict[str, Any]:
    client: MongoClient[dict[str, Any]] = MongoClient(member.url, directConnection=True)
    with client:
        return client.admin.command(name, value)
