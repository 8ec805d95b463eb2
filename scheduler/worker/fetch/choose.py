"""Merges the due jobs of all names into the next jobs to start. No I/O."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scheduler.store.fetch import Candidate


class Offer(NamedTuple):
    """One name's next jobs, as far as its source knows them."""

    jobs: Sequence[Candidate]
    """In the order in which the source wants them to start. Each competes with its own rank."""
    more_from: Candidate | None
    """Any further job sorts at or after this one. None if the name has no further due job."""
    locked: bool = False
    """Whether the jobs are locked already. The source then gets more by itself, with no refill."""


class Room(NamedTuple):
    """How many more jobs of one name a worker may start."""

    now: int
    soon: int
    """Once the finished runs are stored, and so no longer count towards `lock_limit`."""


class Demand(NamedTuple):
    """What is still wanted when a choice cannot go on without reading more jobs."""

    names: list[str]
    """The names whose offers have run out."""
    slots: int
    rooms: dict[str, int]
    """For each name that still competes for those slots, how many of them it could take."""


class Choice(NamedTuple):
    counts: dict[str, int]
    """For each name, how many jobs to take from the start of its offer."""
    demand: Demand | None = None
    """If this is set, the choice is not final: refill these names, and choose again."""


def choose(
    offers: Mapping[str, Offer], rooms: Mapping[str, Room], slots: int, space: float = math.inf
) -> Choice:
    """Give `slots` to the jobs with the highest priority, then the earliest due, then the oldest.

    No name gets more than its room. A name that will have more room or more jobs in a moment keeps
    those slots free, because otherwise less urgent jobs would overtake its own. The choice ends
    with the job that takes the last of `space`, which is the bytes that may be locked at once.

    For example, with 3 slots, "a" offers its jobs at 9:00 and 9:02 and may have more from 9:02 on,
    and "b" offers its only job at 9:05. The first two slots go to "a". The third cannot go to "b"
    yet, since "a" may have a job at 9:03. So the result has a demand for "a".
    """
    counts = dict.fromkeys(offers, 0)
    heap = [head for name, offer in offers.items() if (head := _head(name, offer, 0))]
    heapq.heapify(heap)
    while heap and slots > 0 and space > 0:
        _, run_out, name = heap[0]
        offer, room, count = offers[name], rooms[name], counts[name]
        if count >= (room.soon if offer.locked else room.now) or (run_out and offer.locked):
            slots -= room.soon - count
            heapq.heappop(heap)
        elif run_out:
            names = [
                other
                for _, other_run_out, other in heap
                if other_run_out and not offers[other].locked and counts[other] < rooms[other].now
            ]
            competing = {other: rooms[other].soon - counts[other] for _, _, other in heap}
            competing |= {other: rooms[other].now - counts[other] for other in names}
            return Choice(counts, Demand(names, slots, competing))
        else:
            counts[name], slots = count + 1, slots - 1
            space -= 0 if offer.locked else offer.jobs[count].size
            if head := _head(name, offer, count + 1):
                heapq.heapreplace(heap, head)
            else:
                heapq.heappop(heap)
    return Choice(counts)


def _head(name: str, offer: Offer, count: int) -> tuple[Candidate, bool, str] | None:
    """A name's place in the order once `count` jobs are taken, and whether its offer is used up."""
    if count < len(offer.jobs):
        return offer.jobs[count], False, name
    return (offer.more_from, True, name) if offer.more_from else None
