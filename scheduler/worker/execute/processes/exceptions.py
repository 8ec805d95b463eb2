"""Carries a handler's exception to the worker, whether or not it pickles."""

import pickle
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from scheduler.model.outcome import Failed, describe, lookalike


class ChildTraceback(Exception):
    """The cause of an exception from a child: its message is the traceback there."""


@dataclass(frozen=True, slots=True)
class Raised:
    """An exception in parts. Each is pickled separately, so that only those that fail are lost."""

    whole: bytes
    classes: list[bytes]
    attributes: dict[str, bytes]
    qualname: str
    module: str
    description: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        kind, failed = type(error), Failed.raising(error)
        return cls(
            whole=_dump(error),
            classes=[_dump(base) for base in kind.__mro__ if issubclass(base, BaseException)],
            attributes={k: _dump(v) for k, v in {"args": error.args, **vars(error)}.items()},
            qualname=kind.__qualname__,
            module=kind.__module__,
            description=failed.error,
            traceback=failed.traceback or "",
        )

    def rebuild(self) -> BaseException:
        error = _load(self.whole)
        # Unpickling calls __init__ with the finished message, which some classes format again.
        if not isinstance(error, BaseException) or describe(error) != self.description:
            error = self._substitute()
        else:  # A class with its own `__reduce__` may leave some out.
            self._set(error, self.attributes.keys() - {"args", *vars(error)})
        cause = ChildTraceback(f"\n{self.traceback.rstrip()}")
        BaseException.__setattr__(error, "__cause__", cause)  # Works on a frozen dataclass too.
        return error

    def _substitute(self) -> BaseException:
        """An exception with the same name and message, and the parts that could be pickled."""
        message = self.description.partition(": ")[2]
        bases = [base for base in map(_load, self.classes) if isinstance(base, type)]
        error = lookalike(self.module, self.qualname, bases, message)
        self._set(error, self.attributes)
        return error

    def _set(self, error: BaseException, names: Iterable[str]) -> None:
        for name in names:
            with suppress(Exception):
                BaseException.__setattr__(error, name, pickle.loads(self.attributes[name]))


def _dump(value: object) -> bytes:
    try:
        return pickle.dumps(value)
    except BaseException:
        return b""


def _load(pickled: bytes) -> object:
    try:
        return pickle.loads(pickled)
    except BaseException:
        return None
