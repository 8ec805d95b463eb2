"""Cuts any iterable into batches that are small enough to write."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from scheduler.errors import InvalidArguments, InvalidSchedule
from scheduler.model.codec import as_bytes

T = TypeVar("T")
Items = Iterable[T] | AsyncIterable[T]

MAX_ITEMS = 1000
MAX_BYTES = 8_000_000


async def batches(
    items: Items[Any], prepare: Callable[[Any], T], stored: Callable[[T], object]
) -> AsyncIterator[list[T]]:
    """Prepare each item, and group the results. `stored` gives the part whose size counts.

    All items of a list are prepared before the first batch, so a bad item stores nothing.
    """
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable | AsyncIterable):
        raise InvalidArguments(f"Pass an iterable of items, not a {type(items).__name__}.")
    batch: list[T] = []
    size = 0
    async for item in _prepared(items, prepare):
        batch.append(item)
        size += len(as_bytes(stored(item)))
        if len(batch) == MAX_ITEMS or size >= MAX_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def _prepared(items: Items[Any], prepare: Callable[[Any], T]) -> AsyncIterator[T]:
    position = -1

    def checked(item: Any) -> T:
        nonlocal position
        position += 1
        try:
            return prepare(item)
        except (InvalidArguments, InvalidSchedule) as error:
            raise type(error)(f"Item {position}: {error}") from None

    if isinstance(items, AsyncIterable):
        async for item in items:
            yield checked(item)
    else:
        lazily = map(checked, items)
        for ready in list(lazily) if isinstance(items, Sequence) else lazily:
            yield ready
