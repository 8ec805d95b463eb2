"""What a handler has said about its run so far. Cheap to write; others decide when to store it."""

import threading
from collections import deque
from typing import Any

MAX_LINES = 100
MAX_LINE = 500

_FIRST_LINE = threading.RLock()


class Notes:
    __slots__ = ("_fields", "_lines", "version")

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        self._lines: deque[str] | None = None  # Most runs log nothing, and a deque is large.
        self.version = 0

    def set(self, **fields: Any) -> None:
        self._fields.update(fields)
        self.version += 1

    def add_line(self, line: str) -> None:
        with _FIRST_LINE:
            self._lines = self._lines or deque(maxlen=MAX_LINES)
            self._lines.append(line)
        self.version += 1

    def snapshot(self) -> dict[str, Any]:
        """By their names in the job's document. Safe while a handler's thread writes."""
        fields = self._fields.copy()
        return fields | {"logs": list(self._lines)} if self._lines else fields

    def absorb(self, snapshot: dict[str, Any]) -> None:
        """Take over the notes that a child process made."""
        self._lines = deque(snapshot.get("logs", ()), MAX_LINES)
        self.set(**{key: value for key, value in snapshot.items() if key != "logs"})
