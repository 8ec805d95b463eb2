"""Finds the definitions whose `concurrency` a setting keeps them from reaching."""

from collections import defaultdict
from collections.abc import Iterable

from scheduler.model.registry import Spec
from scheduler.settings import Settings


def capped_concurrency(specs: Iterable[Spec], settings: Settings) -> list[str]:
    """One warning for each setting that caps any of these definitions."""
    capped: defaultdict[str, list[Spec]] = defaultdict(list)
    default_was_set = "default_concurrency" in settings.model_fields_set
    for spec in specs:
        if spec.concurrency == settings.default_concurrency and not default_was_set:
            continue  # Whoever lowers a setting means it to hold for the built-in default too.
        if spec.concurrency > settings.max_concurrency:
            capped["max_concurrency"].append(spec)
        if spec.concurrency > spec.lock_limit == settings.default_lock_limit:
            capped["default_lock_limit"].append(spec)
    return [_warning(name, getattr(settings, name), some) for name, some in capped.items()]


def _warning(setting: str, value: int, specs: list[Spec]) -> str:
    jobs = ", ".join(f'"{spec.name}" ({spec.concurrency})' for spec in specs)
    needed = max(spec.concurrency for spec in specs)
    return (
        f"The setting {setting} is {value}, so a worker never reaches the concurrency of {jobs}. "
        f"Set SCHEDULER_{setting.upper()}={needed}, or lower the concurrency."
    )
