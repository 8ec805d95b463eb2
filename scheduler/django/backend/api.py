"""Django's Tasks API, from the package that the project uses: `django.tasks` or its backport."""

from typing import TYPE_CHECKING

import django
from django.conf import settings

_has_backport = any(name.partition(".")[0] == "django_tasks" for name in settings.INSTALLED_APPS)

if TYPE_CHECKING or _has_backport or django.VERSION < (6, 0):
    try:
        from django_tasks import base, exceptions, signals
        from django_tasks.backends.base import BaseTaskBackend
        from django_tasks.utils import normalize_json
    except ModuleNotFoundError as error:
        raise ImportError("Tasks need Django 6, or the package django-tasks.") from error
else:
    from django.tasks import base, exceptions, signals
    from django.tasks.backends.base import BaseTaskBackend
    from django.utils.json import normalize_json

__all__ = ["BaseTaskBackend", "base", "exceptions", "normalize_json", "signals"]
