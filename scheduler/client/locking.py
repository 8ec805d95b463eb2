"""Calls that make locks."""

from typing import Any

from scheduler.blocking import Blocking
from scheduler.client.exclusive import Exclusive
from scheduler.client.mutex import BlockingLock, Lock
from scheduler.model.checks import Key
from scheduler.runtime import Calls
from scheduler.when import Duration


class Locking(Calls):
    def lock(self, name: Key, wait: Duration = 0) -> Lock:
        """A cluster-wide lock. Raises `LockBusy` after `wait`, and `LockLost` from its block."""
        return Lock(self._core, name, wait, blocking=self._blocking)

    def exclusive(self, name: Key, wait: Duration = 0) -> Exclusive:
        """Hold a lock around each call of a function. If it stays busy, the call returns None."""
        return Exclusive(self._core, name, wait)


def blocking_lock(self: Blocking[Any], name: Key, wait: Duration = 0) -> BlockingLock:
    """A cluster-wide lock. Raises `LockBusy` after `wait`, and `LockLost` from its block."""
    return BlockingLock(Locking.lock(self._inner, name, wait))


def blocking_exclusive(self: Blocking[Any], name: Key, wait: Duration = 0) -> Exclusive:
    """Hold a lock around each call of a function. If it stays busy, the call returns None."""
    return Locking.exclusive(self._inner, name, wait)
