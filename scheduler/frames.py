"""Frees the local variables that an exception keeps alive through its traceback."""

import gc
import traceback
from types import FrameType


def clear_locals(error: BaseException) -> None:
    """Clear the finished frames of an exception and of those chained to it or grouped in it.

    These frames often refer back to the exception, so only the garbage collector would free
    them, and it counts objects and not bytes. The traceback can still be printed afterwards.
    """
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        one = pending.pop()
        if one is None or id(one) in seen:
            continue
        seen.add(id(one))
        pending += [one.__cause__, one.__context__]
        if isinstance(one, BaseExceptionGroup):
            pending += one.exceptions
        for frame, _ in traceback.walk_tb(one.__traceback__):
            _clear_with_callers(frame, seen)


def _clear_with_callers(frame: FrameType | None, seen: set[int]) -> None:
    # CPython tracks a frame only once it has finished. `traceback.clear_frames` does not check
    # this, and so closes a suspended coroutine that passed the exception on, such as a driver's.
    while frame and gc.is_tracked(frame) and id(frame) not in seen:
        seen.add(id(frame))
        caller = frame.f_back
        frame.clear()
        frame.f_locals  # noqa: B018  Before Python 3.13, this refreshes a copy of the locals.
        frame = caller
