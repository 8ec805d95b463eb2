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


@contextmanager
def writes_blocked(mongo):
    """The replica set serves reads and refuses writes, as Atlas does when its disk is full."""
    mongo.admin.command({"setUserWriteBlockMode": 1, "global": True})
    try:
        yield
    finally:
        mongo.admin.command({"setUserWriteBlockMode": 1, "global": False})


@contextmanager
def fail_point(mongo, name, mode="alwaysOn"):
    """Turns on one of the server's fail points, for all clients."""
    mongo.admin.command("configureFailPoint", name, mode=mode)
    try:
        yield
    finally:
        mongo.admin.command("configureFailPoint", name, mode="off")
