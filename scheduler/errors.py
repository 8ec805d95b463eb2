"""The errors that the library raises."""


class SchedulerError(Exception):
    """The base of every error that the library raises."""


class InvalidSchedule(SchedulerError, ValueError):
    """A duration, moment, schedule or time zone cannot be read."""


class InvalidArguments(SchedulerError, ValueError):
    """A job's data, an option or a selector is wrong."""


class InvalidSettings(SchedulerError, ValueError):
    """A setting is unknown or has a wrong value."""


class Unavailable(SchedulerError):
    """MongoDB did not answer in time. A write may or may not have been applied."""


class Refused(SchedulerError):
    """MongoDB answered and said no, as it does for a wrong password or a missing role."""
