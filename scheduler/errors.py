"""The errors that the library raises."""

from collections.abc import Sequence


class SchedulerError(Exception):
    """The base of every error that the library raises."""

    stored: Sequence[str] = ()
    """When `push` fails partway, the ids of the jobs that it had added."""


class InvalidSchedule(SchedulerError, ValueError):
    """A duration, moment, schedule or time zone cannot be read."""


class InvalidArguments(SchedulerError, ValueError):
    """A job's data, an option or a selector is wrong."""


class InvalidSettings(SchedulerError, ValueError):
    """A setting is unknown or has a wrong value."""


class Unavailable(SchedulerError):
    """MongoDB did not answer in time, or cannot serve for now. A write may have been applied."""


class Refused(SchedulerError):
    """MongoDB rejected the request, as it does for a wrong password or a missing role."""


class JobFailed(SchedulerError):
    """The job whose result was asked for has failed, or its result could not be stored."""


class JobCancelled(SchedulerError):
    """The job whose result was asked for was cancelled or removed."""


class LockBusy(SchedulerError):
    """Someone else holds the lock."""


class LockLost(SchedulerError):
    """A lock could not be renewed or was deleted, so someone else may hold it."""
