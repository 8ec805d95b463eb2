"""Carries a child's log records to the worker's own handlers."""

import json
import logging
from collections.abc import Callable
from typing import Any

from scheduler.logs import JsonFormatter

Loggers = dict[str, tuple[int, bool]]
"""By name: the level, and whether the logger has handlers."""
Packed = tuple[dict[str, Any], str]

_KEPT = vars(logging.makeLogRecord({})).keys() - {"msg", "args", "exc_info", "stack_info"}


def survey() -> Loggers:
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    return {
        name: (logger.level, bool(logger.handlers))
        for name, logger in loggers.items()
        if isinstance(logger, logging.Logger) and (logger.level or logger.handlers or not name)
    }


def replay(packed: Packed) -> None:
    fields, line = packed
    extras = json.loads(line)
    fields |= {"msg": extras.pop("message"), "exc_text": extras.pop("traceback", None)}
    for own in ("time", "level", "logger"):
        del extras[own]
    record = logging.makeLogRecord(extras | fields)
    logging.getLogger(record.name).handle(record)


class Forwarder(logging.Handler):
    def __init__(self, loggers: Loggers, send: Callable[[Packed], None]) -> None:
        super().__init__()
        self._loggers = loggers
        self._send = send
        # It names the job, and makes plain values of arguments and extras that may not pickle.
        self.setFormatter(JsonFormatter())

    def install(self) -> None:
        """Call again after an import, which may add the handlers that the worker has too."""
        for name, (level, handled) in self._loggers.items():
            logger = logging.getLogger(name)
            logger.setLevel(level)
            if handled:
                logger.handlers, logger.propagate = [], True
        logging.root.addHandler(self)
        logging.captureWarnings(True)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._send(({key: getattr(record, key) for key in _KEPT}, self.format(record)))
        except Exception:
            self.handleError(record)
