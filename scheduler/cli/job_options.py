"""The flags for the options of a job or a schedule, which adding and updating share."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import typer

from scheduler.cli.options import flag
from scheduler.model.retry import Retry

_job = partial(flag, "Job")
RUN_FLAGS = {
    "priority": _job(str, "LEVEL", "-100 to 100, or lowest, low, normal, high, highest."),
    "retry": _job(int, "N", "Attempts, the first included.", "--retry", "--attempts"),
    "backoff": _job(str, "KIND", "exponential, linear or constant."),
    "retry_delay": _job(str, "DURATION", "The wait before the first retry."),
    "max_delay": _job(str, "DURATION", "The longest wait before a retry."),
    "timeout": _job(str, "DURATION", "The longest that one run may take."),
    "expires": _job(str, "DURATION", "Cancel it if it has not started this long after it is due."),
}

_repeat = partial(flag, "Repeating")
TICK_FLAGS = {
    "missed": _repeat(str, "WHICH", "Missed ticks to run: once, all or skip."),
    "spread": _repeat(str, "DURATION", "Delay each key by its share of this."),
    "start": _repeat(str, "MOMENT", "No tick before this."),
    "end": _repeat(str, "MOMENT", "No tick after this."),
    "times": _repeat(int, "N", "Stop after this many runs."),
    "skip_days": _repeat(list[str], "SAT,DATE", "Weekdays and dates to leave out."),
}

# The flags whose value goes unchanged to the option of the same name.
_UNCHANGED = ("timeout", "expires", "timezone", "every", *TICK_FLAGS)


def given_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {word: one for word, one in flags.items() if one is not None and one is not False}


def read_job_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the flags of this module give, with `timezone` and `every`."""
    given = given_flags(flags)
    options = {word: given[word] for word in _UNCHANGED if word in given}
    if "priority" in given:
        level = given["priority"]
        options["priority"] = int(level) if re.fullmatch(r"[-+]?[0-9]{1,9}", level) else level
    if parts := read_group(
        given, "retry", backoff="backoff", delay="retry_delay", max_delay="max_delay"
    ):
        options["retry"] = Retry(parts.pop("retry"), **parts)
    return options


def read_group(given: Mapping[str, Any], main: str, **details: str) -> dict[str, Any]:
    """Collect a main flag and the flags that refine it, such as --retry and --backoff.

    `details` maps each keyword of the result to the flag that gives its value.
    """
    found = {keyword: given[name] for keyword, name in details.items() if name in given}
    if main in given:
        return {main: given[main], **found}
    if found:
        name = details[next(iter(found))].replace("_", "-")
        raise typer.BadParameter(f"--{name} needs --{main}.")
    return {}
