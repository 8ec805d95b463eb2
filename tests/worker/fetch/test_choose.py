import random
from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler.model.clock import EPOCH
from scheduler.store.fetch import FIRST, Candidate
from scheduler.worker.fetch.choose import Demand, Offer, Room, choose

PLENTY = Room(now=9, soon=9)


def at(minute, priority=0):
    return Candidate(-priority, EPOCH + timedelta(minutes=minute), ObjectId(bytes(12)), "")


def complete(*minutes):
    return Offer([at(minute) for minute in minutes], None)


def partial(*minutes, locked=False):
    """More may follow the last of these."""
    return Offer([at(minute) for minute in minutes], at(minutes[-1]), locked)


TABLE = {
    "the earliest jobs win": (
        {"a": complete(1, 4), "b": complete(2, 3)}, {}, 3, {"a": 1, "b": 2}, None,
    ),
    "priority comes before time": (
        {"a": complete(1), "b": Offer([at(2, priority=5)], None)}, {}, 1, {"b": 1}, None,
    ),
    "a name gets no more than its room": (
        {"a": complete(1, 2), "b": complete(3, 4)}, {"a": Room(1, 1)}, 3, {"a": 1, "b": 2}, None,
    ),
    "slots are kept for a name that waits only for a write": (
        {"a": complete(1, 2), "b": complete(3, 4)}, {"a": Room(0, 2)}, 3, {"b": 1}, None,
    ),
    "but not from jobs that are before its own": (
        {"a": complete(5), "b": complete(3, 4)}, {"a": Room(0, 2)}, 2, {"b": 2}, None,
    ),
    "a name that is not read yet is asked for": (
        {"a": Offer([], FIRST), "b": complete(1)}, {}, 2, {}, Demand(["a"], 2, {"a": 9, "b": 9}),
    ),
    "an unread job may be before another name's": (
        {"a": partial(0, 2), "b": complete(5)}, {}, 3, {"a": 2}, Demand(["a"], 1, {"a": 7, "b": 9}),
    ),
    "nothing is read if the slots are full before it": (
        {"a": Offer([], at(9)), "b": complete(1, 2)}, {}, 2, {"b": 2}, None,
    ),
    "nothing is read for a name with no room left": (
        {"a": partial(1), "b": complete(2)}, {"a": Room(1, 1)}, 2, {"a": 1, "b": 1}, None,
    ),
    "names that have run out are read together": (
        {"a": partial(1), "b": Offer([], at(7))},
        {}, 3, {"a": 1}, Demand(["a", "b"], 2, {"a": 8, "b": 9}),
    ),
    "prefetched jobs need no room for a lock": (
        {"a": partial(1, 2, locked=True)}, {"a": Room(0, 2)}, 5, {"a": 2}, None,
    ),
    "slots are kept for a prefetch under way": (
        {"a": partial(1, locked=True), "b": complete(5, 6)},
        {"a": Room(0, 3)}, 4, {"a": 1, "b": 1}, None,
    ),
    "nothing is due": ({"a": complete()}, {}, 5, {}, None),
}  # fmt: skip


@pytest.mark.parametrize(
    ("offers", "rooms", "slots", "counts", "demand"), TABLE.values(), ids=TABLE
)
def test_the_choice(offers, rooms, slots, counts, demand):
    choice = choose(offers, dict.fromkeys(offers, PLENTY) | rooms, slots)
    assert {name: count for name, count in choice.counts.items() if count} == counts
    assert choice.demand == demand


@pytest.mark.parametrize("seed", range(20))
def test_reading_on_demand_gives_the_same_jobs_as_sorting_all(seed):
    chance = random.Random(seed)
    minutes = chance.sample(range(100), 30)
    queues = {name: sorted(minutes[n::3]) for n, name in enumerate("abc")}
    rooms = {name: Room(n := chance.randint(1, 6), n) for name in queues}
    slots = chance.randint(1, 12)

    offers = dict.fromkeys(queues, Offer((), FIRST))
    while demand := (choice := choose(offers, rooms, slots)).demand:
        for name in demand.names:
            offers[name] = partial(*queues[name][: len(offers[name].jobs) + 1])

    chosen = [one for name, count in choice.counts.items() for one in queues[name][:count]]
    with_room = [one for name, queue in queues.items() for one in queue[: rooms[name].now]]
    assert sorted(chosen) == sorted(with_room)[:slots]


@pytest.mark.parametrize(("locked", "count"), [(False, 2), (True, 4)])
def test_a_choice_locks_no_more_jobs_once_their_bytes_fill_the_space(locked, count):
    offer = Offer([at(minute)._replace(size=6) for minute in range(4)], None, locked)
    assert choose({"a": offer}, {"a": PLENTY}, slots=9, space=10).counts == {"a": count}
