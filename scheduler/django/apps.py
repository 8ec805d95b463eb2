"""Finds the jobs of a project's apps when Django starts."""

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class SchedulerConfig(AppConfig):
    name = "scheduler.django"
    label = "scheduler"

    def ready(self) -> None:
        autodiscover_modules("jobs", "tasks")
