"""Deals with a call that returns before the function's body has run, as under a decorator."""

import inspect
from contextlib import AsyncContextDecorator, ContextDecorator
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from scheduler.errors import SchedulerError


async def resolve(value: Any) -> Any:
    """Await a returned value until it is a result."""
    while value is not None and inspect.isawaitable(value):
        awaited, value = value, await value
        if value is awaited:  # Some clients and ORM models give themselves when awaited.
            break
    return refuse_generator(value)


def refuse_generator(value: Any) -> Any:
    """Return the value, unless it is a generator that still has code to run."""
    if value is None:  # The usual case, which should cost a run nothing.
        return None
    if isinstance(value, GeneratorType) and value.gi_frame:
        kind = "a generator"
    elif isinstance(value, AsyncGeneratorType) and value.ag_frame:
        kind = "an async generator"
    elif isinstance(value, ContextDecorator | AsyncContextDecorator) and hasattr(value, "gen"):
        kind = "a context manager"
    else:
        return value
    raise SchedulerError(
        f"The function returned {kind}, so its work was not done. Remove the `yield`, or "
        "consume the generator in the function or its decorator, as with list(...)."
    )
