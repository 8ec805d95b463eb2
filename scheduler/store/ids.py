"""Job ids that sort in the order of scheduling.

The driver's own ObjectIds do not: their counter wraps, and within a second they sort by process.
Ours hold the database's seconds (32 bits), microseconds (20) and a number for the process (44).
"""

import os
import secrets
import threading
from collections.abc import Iterator

from bson import ObjectId

from scheduler.model.clock import Clock

LOWEST_ID = ObjectId(bytes(12))


class _Sequence:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.process = secrets.randbits(44)
        self.last = 0


_sequence = _Sequence()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_sequence.reset)


def new_id(clock: Clock) -> ObjectId:
    return next(new_ids(clock, 1))


def new_ids(clock: Clock, count: int) -> Iterator[ObjectId]:
    with _sequence.lock:
        first = max(int(clock.seconds() * 1_000_000), _sequence.last + 1)
        _sequence.last = first + count - 1
    for moment in range(first, first + count):
        seconds, micros = divmod(moment, 1_000_000)
        yield ObjectId((seconds << 64 | micros << 44 | _sequence.process).to_bytes(12))


def same_process(one: ObjectId, other: ObjectId) -> bool:
    return not (int.from_bytes(one.binary) ^ int.from_bytes(other.binary)) % 2**44
