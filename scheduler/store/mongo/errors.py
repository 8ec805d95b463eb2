"""Turns pymongo's errors into the library's, by whether they can pass and whose fault they are."""

from collections.abc import Mapping
from typing import Any

from pymongo import errors

from scheduler.errors import InvalidSettings, Refused, Unavailable
from scheduler.model.redact import redact

DUPLICATE_KEY = 11000
DOCUMENT_CODES = {121, 10334, 17419, 17420, DUPLICATE_KEY}
"""A document fails validation, is too large, or breaks a unique index."""

_INTERNAL_ERROR = 1
_TIME_LIMIT = 50
# The server is shutting down, is stepping down or cannot be reached.
_TRANSIENT_CODES = {6, 7, 89, 91, 133, 134, 189, 202, 262, 9001, 10107, 11600, 11602, 13435, 13436}
# A shard is too busy to move a name, is moving another, or has interrupted a write for a move.
_TRANSIENT_CODES |= {24, 117, 175}
# The server is overloaded, has blocked writes, or has killed the operation.
_TRANSIENT_CODES |= {365, 371, 462, 11601}
# An index build was aborted or meets another, or the database is being dropped for a restore.
_TRANSIENT_CODES |= {215, 276, 285}
_TRANSIENT_LABELS = ("SystemOverloadedError", "RetryableError", "RetryableWriteError")


class ServerRefused(Refused):
    """MongoDB refused the call, and not a rule of the scheduler."""


class Duplicate(ServerRefused):
    """A unique index refused a write."""


class InternalError(ServerRefused):
    """The server failed at a request that may be good, so another try may work."""


class Slow(Unavailable):
    """The server was reached, but took too long, as when an open transaction holds a job."""


class MissingIndex(Unavailable):
    """A query names an index that was dropped, or is still being built."""


def translate(error: errors.PyMongoError, server: str) -> Exception:
    """The error to raise in place of pymongo's. `server` is the address to name in it."""
    if isinstance(error, errors.BulkWriteError):
        first: Mapping[str, Any] = next(iter(error.details["writeErrors"]), {})
        error = transient_in(error) or errors.WriteError(first["errmsg"], first["code"])
    # pymongo appends the whole topology or reply, which may hold users' data.
    cause = redact(str(error))
    for appendix in (" (configured timeouts", ", Timeout:", ", full error"):
        cause = cause.partition(appendix)[0]
    code = getattr(error, "code", None)
    if code == DUPLICATE_KEY:
        return Duplicate(cause)
    if "hint provided does not correspond to an existing index" in cause:  # It has no own code.
        return MissingIndex("An index of the jobs is missing. A worker builds it again.")
    if isinstance(error, errors.ExecutionTimeout | errors.NetworkTimeout):
        return no_answer(server, cause, Slow)
    if isinstance(error, errors.ConfigurationError):
        # A failed DNS look-up for mongodb+srv:// is transient, and is raised while the driver
        # handles dnspython's error. A missing package or a rejected option is permanent.
        if type(error.__context__).__module__.startswith("dns."):
            return no_answer(server, cause)
        return InvalidSettings(f"mongo_url cannot be used: {cause}")
    if error.timeout or isinstance(error, errors.ConnectionFailure | errors.WriteConcernError):
        return no_answer(server, cause)
    if code in _TRANSIENT_CODES or any(map(error.has_error_label, _TRANSIENT_LABELS)):
        return Unavailable(f"MongoDB at {server} cannot serve this now (error {code}): {cause}")
    return refusal(code, cause)


def refusal(code: int | None, cause: str) -> Refused:
    kind = InternalError if code == _INTERNAL_ERROR else ServerRefused
    return kind(f"MongoDB refused: {cause}")


def no_answer(server: str, cause: str, kind: type[Unavailable] = Unavailable) -> Unavailable:
    return kind(f"MongoDB at {server} did not answer in time: {cause}")


def transient_in(error: errors.BulkWriteError) -> errors.OperationFailure | None:
    """The error in a bulk write's reply that the server's state caused, and not one operation."""
    for fault in error.details["writeConcernErrors"]:
        return errors.WriteConcernError(fault["errmsg"], fault["code"])
    for fault in error.details["writeErrors"]:
        if fault["code"] == _TIME_LIMIT:
            return errors.ExecutionTimeout(fault["errmsg"], _TIME_LIMIT)
        if fault["code"] in _TRANSIENT_CODES:
            return errors.OperationFailure(fault["errmsg"], fault["code"])
    return None
