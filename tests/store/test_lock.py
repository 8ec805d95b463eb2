from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from bson import ObjectId

from scheduler.model.outcome import Report, Succeeded
from scheduler.store.lock import Claim, lock_first
from scheduler.store.mongo.driver import step
from scheduler.store.release import Completion, release


def test_competing_sorted_locks_over_several_names_never_take_a_job_twice(make_app, own_mongod):
    app, names = make_app(own_mongod.url), ["a", "b", "c"]
    for name in names:
        app.sync.push(name, [{}] * 150)
    store = step(app._runtime.connections.store(blocking=True))
    # The server then lets other writes in between any two steps of a query.
    store.driver.database.client.admin.command("setParameter", internalQueryExecYieldIterations=1)

    def work(_):
        taken = []
        while jobs := step(lock_first(store, names, ObjectId(), Claim("w", timedelta(hours=1), 9))):
            (job,) = jobs
            taken.append(job.id)
            now = app.clock.now()
            step(release(store, [Completion(job, Report(Succeeded(), now, now), None)]))
        return taken

    with ThreadPoolExecutor(8) as pool:
        taken = [job for some in pool.map(work, range(8)) for job in some]
    assert len(taken) == len(set(taken)) == 450
