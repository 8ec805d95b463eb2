"""The service's log: text for people or JSON for machines, each line naming its job."""

import json
import logging
import math
import re
import sys
from datetime import UTC, datetime
from typing import Any

from scheduler.context import active
from scheduler.redact import redact
from scheduler.settings import Settings

_HANDLER_NAME = "scheduler"
_NOT_EXTRAS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_MAX_DEPTH = 8
# Control characters, line separators, and the marks that reorder text on a screen.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def configure_logging(settings: Settings) -> None:
    """Send every logger's lines to standard error. A second call replaces the first."""
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.name = _HANDLER_NAME
    handler.setFormatter(TextFormatter() if as_text else JsonFormatter())

    root = logging.getLogger()
    # Another console handler, as basicConfig adds, would repeat each line with no masking.
    for other in list(root.handlers):
        if other.name == _HANDLER_NAME or getattr(other, "stream", None) is sys.stderr:
            root.removeHandler(other)
    root.addHandler(handler)
    root.setLevel(settings.log_level)
    # At DEBUG the driver logs every command, with the jobs' data.
    logging.getLogger("pymongo").setLevel(max(root.level, logging.INFO))
    logging.captureWarnings(True)


class JsonFormatter(logging.Formatter):
    """One JSON object per line."""

    def format(self, record: logging.LogRecord) -> str:
        own = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": _message(record),
        }
        if traceback := _traceback(self, record):
            own["traceback"] = traceback
        extras = {name: value for name, value in _extras(record).items() if name not in own}
        return json.dumps(own | _plain(extras))


class TextFormatter(logging.Formatter):
    """One line per record, with a traceback indented below it."""

    def format(self, record: logging.LogRecord) -> str:
        extras = _extras(record)
        job = " ".join(_text(extras[key]) for key in ("job", "job_id") if extras.get(key))
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        lines = [f"{time} {record.levelname:<7} [{job or record.name}] {_message(record)}"]
        if traceback := _traceback(self, record):
            lines += [f"    | {line}" for line in traceback.split("\n")]
        return "\n".join(_UNPRINTABLE.sub(_escape, line) for line in lines)


def _escape(character: re.Match[str]) -> str:
    return character[0].encode("unicode_escape").decode()


def _message(record: logging.LogRecord) -> str:
    try:
        return redact(record.getMessage())
    except Exception:
        # Left to itself, logging would print the arguments unmasked and on many lines.
        return f"{_text(record.msg)} (does not fit its arguments {_text(record.args)})"


def _traceback(formatter: logging.Formatter, record: logging.LogRecord) -> str:
    error = record.exc_text
    if not error and record.exc_info and record.exc_info[0]:
        error = formatter.formatException(record.exc_info)
    return redact("\n".join(part for part in (error, record.stack_info) if part))


def _extras(record: logging.LogRecord) -> dict[str, Any]:
    # A stream handler formats in the caller's own context, so the active run is the caller's.
    run = active.get()
    job = {} if run is None else {"job": run.name, "job_id": run.id}
    return job | {name: value for name, value in vars(record).items() if name not in _NOT_EXTRAS}


def _plain(value: Any, depth: int = 0) -> Any:
    """The value as strict JSON can hold it, with its passwords masked."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        return {_text(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        return [_plain(item, depth + 1) for item in value]
    return _text(value)


def _text(value: object) -> str:
    try:
        return redact(str(value))
    except Exception:
        return f"<unprintable {type(value).__name__}>"
