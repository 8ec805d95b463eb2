"""The Django app. Add `"scheduler.django"` to `INSTALLED_APPS`, and settings to `SCHEDULER`."""

import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scheduler.django.project import app as app

_making = threading.RLock()


def __getattr__(name: str) -> Any:
    """`app`, the project's one `Scheduler`, is made on first use: settings may import this."""
    if name == "app":
        from scheduler.django.conf import make_app
        from scheduler.django.isolation import isolated

        with _making:
            return globals().get(name) or globals().setdefault(name, isolated(make_app()))
    if name == "Backend":  # It needs Django 6 or django-tasks, which a project may not have.
        from scheduler.django.backend import Backend

        return Backend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
