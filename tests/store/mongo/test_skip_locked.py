import pytest

from scheduler import Unavailable
from scheduler.blocking import run_blocking
from scheduler.store.mongo.connections import Connections
from tests.support.faults import failing, held

IDS = list(range(500))


class Writes:
    """Marks jobs as done, and notes the size of each write that fails."""

    def __init__(self, store):
        self.store, self.failed, self.succeeded = store, [], 0

    async def write(self, ids, limit):
        self.failed.append(len(ids))
        with self.store.driver.within(limit):
            await self.store.jobs.update_many({"_id": {"$in": ids}}, {"$set": {"done": True}})
        self.failed.pop()
        self.succeeded += 1

    def __call__(self, ids):
        return run_blocking(self.store.skip_locked.write(ids, int, self.write))


@pytest.fixture
def writes(make_app, replica_set, db):
    url = f"mongodb://127.0.0.1:{replica_set.port}/?appName=faulty&retryWrites=false"
    app = make_app(url, operation_timeout=2)
    connections = Connections(app.settings, app.clock)
    db.jobs.insert_many({"_id": id} for id in IDS)
    yield Writes(run_blocking(connections.store(blocking=True)))
    run_blocking(connections.close(blocking=True))


def test_one_held_job_among_500_costs_four_timeouts_and_then_one(writes, db):
    with held(db, {"_id": 100}):
        assert writes(IDS) == [100]
        assert (writes.failed, db.jobs.count_documents({"done": True})) == ([500, 63, 8, 1], 499)
        assert writes.store.skip_locked.skipped == {100}
        assert (writes(IDS), writes.failed[4:]) == ([100], [1])
    assert (writes(IDS), writes.store.skip_locked.skipped) == ([], set())


def test_a_call_ends_after_five_timeouts_and_the_next_goes_on_from_there(writes, db):
    with held(db, {"_id": {"$lt": 5}}):
        assert (sorted(writes(IDS[:8])), writes.failed) == (IDS[:8], [8, 1, 1, 1, 1])
        assert sorted(writes(IDS)) == IDS[:5]
    assert db.jobs.count_documents({"done": True}) == 495


def test_a_slow_server_gets_the_whole_write_again_with_more_time(writes, mongo, db):
    with failing(mongo, ["update"], "alwaysOn", blockConnection=True, blockTimeMS=900):
        assert writes(IDS) == []
    assert (writes.failed, writes.succeeded) == ([500], 1)
    assert db.jobs.count_documents({"done": True}) == 500


def test_a_server_that_does_not_answer_is_an_error_and_no_job_is_skipped(writes, mongo):
    away = failing(mongo, ["update"], "alwaysOn", blockConnection=True, blockTimeMS=2500)
    with away, pytest.raises(Unavailable):
        writes(IDS)
    assert (writes.failed, writes.store.skip_locked.skipped) == ([500], set())
    assert (writes(IDS), writes.succeeded) == ([], 1)


def test_a_job_that_times_out_for_longer_than_any_transaction_gets_the_whole_timeout(writes, mongo):
    def slow_once():
        return failing(mongo, ["update"], {"times": 1}, blockConnection=True, blockTimeMS=900)

    with slow_once():
        assert writes([0]) == [0]
    writes.store.skip_locked._held_since[0] -= 61
    with slow_once():
        assert writes([0]) == []
