"""Makes the server fail the commands of clients whose `appName` is "faulty"."""

from contextlib import contextmanager


@contextmanager
def failing(mongo, commands, mode, **how):
    data = {"failCommands": commands, "appName": "faulty", **how}
    mongo.admin.command("configureFailPoint", "failCommand", mode=mode, data=data)
    try:
        yield
    finally:
        mongo.admin.command("configureFailPoint", "failCommand", mode="off")
