"""A MongoDB on this machine, for development and tests."""

from scheduler.local.binary import LocalMongoError, find_mongod
from scheduler.local.mongod import Mongod, free_port, initiate

__all__ = ["LocalMongoError", "Mongod", "find_mongod", "free_port", "initiate"]
