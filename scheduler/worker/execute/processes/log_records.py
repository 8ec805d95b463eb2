"""Carries a child's log records to the worker's own handlers."""

import json
import logging
import os
from collections.abc import Callable
from typing import Any

from scheduler.logs import JsonFormatter, all_loggers

Loggers = dict[str, tuple[int, bool]]
"""By name: the level, and whether the logger is disabled."""
Packed = tuple[dict[str, Any], str]

_KEPT = vars(logging.makeLogRecord({})).keys() - {"msg", "args", "exc_info", "stack_info"}


def logger_settings() -> Loggers:
    return {name: (logger.level, logger.disabled) for name, logger in all_loggers().items()}


def replay(packed: Packed) -> None:
    """In the worker: log a record that a child has sent."""
    fields, line = packed
    extras = json.loads(line)
    fields |= {"msg": extras.pop("message"), "exc_text": extras.pop("traceback", None)}
    for own in ("time", "level", "logger"):
        del extras[own]
    record = logging.makeLogRecord(extras | fields)
    logging.getLogger(record.name).handle(record)


class Forwarder(logging.Handler):
    """In a child: replaces all log handlers, and sends each record to the worker."""

    def __init__(self, loggers: Loggers, send: Callable[[Packed], None]) -> None:
        super().__init__()
        self._loggers = loggers
        self._send = send
        # This formatter adds the job, and makes plain values of those that may not pickle.
        self.setFormatter(JsonFormatter())
        self._set_aside: dict[logging.Logger, tuple[list[logging.Handler], bool]] = {}
        os.register_at_fork(after_in_child=self._put_back)

    def install(self) -> None:
        """Call again after an import, which may add the handlers that the worker has too."""
        logging.root.removeHandler(self)
        for name, (level, disabled) in self._loggers.items():
            logger = logging.getLogger(name)
            logger.disabled = disabled
            if logger.level != level:  # Each call clears the caches of all loggers.
                logger.setLevel(level)
            if logger.handlers or not logger.propagate:
                self._set_aside[logger] = logger.handlers, logger.propagate
                logger.handlers, logger.propagate = [], True
        logging.root.addHandler(self)
        logging.captureWarnings(True)

    def _put_back(self) -> None:
        """A job's own forks cannot reach the worker, so they need the application's handlers."""
        for logger, (handlers, propagate) in self._set_aside.items():
            logger.handlers, logger.propagate = handlers, propagate

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._send(({key: getattr(record, key) for key in _KEPT}, self.format(record)))
        except Exception:
            self.handleError(record)
