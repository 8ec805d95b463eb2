"""The project's app for a process that `manage.py` has not set up, such as a worker's child.

Commands name it as `scheduler.django.project:app`. It needs `DJANGO_SETTINGS_MODULE`.
"""

import django
from django.apps import apps

import scheduler.django
from scheduler.app import Scheduler

if not apps.loading:  # It stays true once Django has started.
    django.setup()

# A child process imports the app from the module that assigns it, and so sets up Django.
app: Scheduler = scheduler.django.__getattr__("app")
