"""Makes the server fail the commands of clients whose `appName` is "faulty", or hold jobs."""

from contextlib import contextmanager


@contextmanager
def failing(mongo, commands, mode, **how):
    data = {"failCommands": commands, "appName": "faulty", **how}
    mongo.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
    try:
        yield
    finally:
        mongo.admin.command("configureFailPoint", "failCommand", mode="off")


@contextmanager
def held(db, which):
    """Holds the jobs that match a filter in an open transaction."""
    with db.client.start_session() as session, session.start_transaction():
        assert db.jobs.update_many(which, {"$set": {"x": 1}}, session=session).modified_count
        yield
