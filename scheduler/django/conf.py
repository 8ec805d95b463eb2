"""Makes the project's `Scheduler` from Django's settings."""

from django.conf import settings

from scheduler.app import Scheduler


def make_app() -> Scheduler:
    given = {name.lower(): value for name, value in getattr(settings, "SCHEDULER", {}).items()}
    return Scheduler(**given)
