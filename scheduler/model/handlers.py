"""Refuses a function that cannot be a handler, and says what to write instead.

Under a decorator, some faults show only in the returned value: the call may return before the
function's body has run. `await_result` and `refuse_generator` deal with that.
"""

import inspect
from collections.abc import Callable, Iterable
from contextlib import AsyncContextDecorator, ContextDecorator
from types import AsyncGeneratorType, GeneratorType
from typing import Any, get_args

from pydantic.fields import FieldInfo

from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.checks import is_generator


def default_name(function: object) -> str:
    if not (name := getattr(function, "__name__", "")):
        raise InvalidArguments(
            f"A {type(function).__name__} has no name to give its job. "
            'Give one: app.job("the-name")(handler).'
        )
    return name


def check_handler(name: str, function: object) -> None:
    if isinstance(function, classmethod):
        raise _method_error(name)
    if not callable(function):
        raise InvalidArguments(f'The handler of "{name}" is not a function: {function!r:.80}.')
    if is_generator(function):
        raise InvalidArguments(f'The handler of "{name}" is a generator, so it would not run.')


def check_parameters(
    name: str, function: Callable[..., Any], parameters: Iterable[inspect.Parameter]
) -> None:
    """Refuse parameters that a job cannot fill. Pass only those that callers supply."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    in_a_class = owner and not owner.endswith("<locals>")
    for position, parameter in enumerate(parameters):
        if in_a_class and position == 0 and parameter.name in ("self", "cls"):
            raise _method_error(name)
        if any(map(_is_fastapi_dependency, (parameter.default, *get_args(parameter.annotation)))):
            raise InvalidArguments(
                f'The parameter "{parameter.name}" of "{name}" uses Depends, which only FastAPI '
                "fills in. Open what the job needs in an @app.lifespan. If a decorator of the "
                f'handler supplies it, write exclude_args=["{parameter.name}"].'
            )
        # Under a decorator such as pydantic's validate_call, these defaults do work.
        if isinstance(parameter.default, FieldInfo) and not hasattr(function, "__wrapped__"):
            raise InvalidArguments(
                f'The default of "{parameter.name}" in "{name}" is a Field, Query or Body, which '
                "the handler would get as it is. Write Annotated[type, Field(...)] = default."
            )


def check_excluded(value: object) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
        raise InvalidArguments(f'Write exclude_args as ["session"], not {value!r:.80}.')
    return tuple(names)


def _is_fastapi_dependency(value: object) -> bool:
    # By name, so that FastAPI need not be imported.
    bases = type(value).__mro__
    return any((cls.__module__, cls.__name__) == ("fastapi.params", "Depends") for cls in bases)


def _method_error(name: str) -> InvalidArguments:
    return InvalidArguments(
        f'The handler of "{name}" is a method, and a job has no instance to call it on. Make it a '
        "function or a @staticmethod, or pass a bound method: app.job(mailer.send)."
    )


async def await_result(value: Any) -> Any:
    """Await a handler's returned value until it is not awaitable."""
    while value is not None and inspect.isawaitable(value):
        awaited, value = value, await value
        if value is awaited:  # Some clients and ORM models return themselves when awaited.
            break
    return refuse_generator(value)


def refuse_generator(value: Any) -> Any:
    """Return the value, unless it is a generator that still has code to run."""
    if value is None:  # A shortcut for the usual case.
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
