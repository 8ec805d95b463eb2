"""Makes a blocking method of a coroutine method, with the same signature and no event loop."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from scheduler.store.driver import step

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")


class Blocking(Generic[Inner]):
    """The blocking face of an object whose store has a blocking driver."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return step(method(self._inner, *args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @wraps(method)
    def call(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return iterate(method(self._inner, *args, **kwargs))

    return call


def iterate(items: Any) -> Iterator[Any]:
    try:
        while True:
            yield step(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        step(items.aclose())
