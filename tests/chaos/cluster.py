"""A three-member replica set behind proxies, and a probe that measures when it takes writes."""

import math
import time
from contextlib import ExitStack, contextmanager, suppress

import pymongo
from pymongo.errors import PyMongoError

from scheduler.local import initiate
from tests.chaos.threads import repeating, wait_for
from tests.chaos.trace import LOCK_LIFETIME, STALL, Fault
from tests.support.proxy import HOST, proxy_to
from tests.support.servers import throwaway_mongod

# A dead worker's transaction blocks its documents this long. It is shortened, as the locks are.
_TRANSACTIONS = f"--setParameter=transactionLifetimeLimitSeconds={LOCK_LIFETIME:.0f}"


class Cluster:
    def __init__(self, stack):
        self.members = [
            stack.enter_context(throwaway_mongod("chaos", _TRANSACTIONS)) for _ in range(3)
        ]
        self._proxies = [stack.enter_context(proxy_to(member.url)) for member in self.members]
        # A member advertises its proxy's address, so clients and the other members go through it.
        for member, proxy in zip(self.members, self._proxies, strict=True):
            member.address = f"{HOST}:{proxy.port}"
        self.url = initiate(*self.members)
        self.client = stack.enter_context(pymongo.MongoClient(self.url, w="majority"))
        self.stalls = []
        self.writes = []
        self._written = time.monotonic()
        stack.enter_context(repeating(self._probe, 0.2))

    def _probe(self):
        sent = time.monotonic()
        with suppress(PyMongoError), pymongo.timeout(STALL):
            self.client.probe.probe.update_one({}, {"$inc": {"writes": 1}}, upsert=True)
            if time.monotonic() - self._written > STALL:
                self.stalls.append(Fault("unplanned stall", self._written, time.monotonic()))
            self._written = sent
            self.writes.append((sent, time.monotonic()))

    def set_links(self, round_trip=0.0, bytes_per_second=math.inf):
        for proxy in self._proxies:
            proxy.set(round_trip, bytes_per_second)

    def wait_for_writes(self):
        since = time.monotonic()
        wait_for(lambda: self._written > since, "the replica set to take writes")

    def command(self, member, *command, **options):
        with pymongo.MongoClient(member.url, directConnection=True, timeoutMS=30_000) as client:
            return client.admin.command(*command, **options)

    def primary(self):
        """The primary, once both other members follow it."""

        def find():
            with suppress(PyMongoError):
                status = self.client.admin.command("replSetGetStatus")["members"]
                states = [member["stateStr"] for member in status]
                if sorted(states) == ["PRIMARY", "SECONDARY", "SECONDARY"]:
                    return self.members[states.index("PRIMARY")]
            return None

        return wait_for(find, "a primary and two secondaries")


@contextmanager
def cluster():
    with ExitStack() as stack:
        yield Cluster(stack)
