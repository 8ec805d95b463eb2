"""The project's app for a process that `manage.py` has not set up, such as a worker's child.

Commands name it as `scheduler.django.project:app`. It needs `DJANGO_SETTINGS_MODULE`.
"""

import django
from django.apps import apps

if not apps.ready:
    django.setup()

from scheduler.django import app

__all__ = ["app"]
