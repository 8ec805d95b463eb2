"""Finds the jobs of a project's apps when Django starts."""

from importlib import import_module

from django.apps import AppConfig, apps
from django.utils.module_loading import module_has_submodule

from scheduler.discovery import import_all


class SchedulerConfig(AppConfig):
    name = "scheduler.django"
    label = "scheduler"

    def ready(self) -> None:
        import_module("scheduler.django.project")  # So a wrong setting is reported at the start.
        for config in apps.get_app_configs():
            for name in ("jobs", "tasks"):
                if config is not self and module_has_submodule(config.module, name):
                    list(import_all(import_module(f"{config.name}.{name}")))
