"""Records the operations that the server does for a test."""

from contextlib import contextmanager

# Newer servers drop a profiler entry when it has to wait 1 ms for a lock.
_LOCK_DEADLINE = "internalQueryGlobalProfilingLockDeadlineMs"


@contextmanager
def profiled(db):
    """Gives a collection with one document for each operation on `db` during the block."""
    admin = db.client.admin
    if _LOCK_DEADLINE in admin.command("getParameter", "*"):
        admin.command({"setParameter": 1, _LOCK_DEADLINE: 10_000})
    db.system.profile.drop()
    # The default of 1 MB holds only about a thousand entries, and drops the oldest.
    profile = db.create_collection("system.profile", capped=True, size=200_000_000)
    db.command("profile", 2)
    try:
        yield profile
    finally:
        db.command("profile", 0)
