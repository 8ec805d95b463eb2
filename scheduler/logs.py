"""Sets up a worker's log: text for people or JSON for machines. Each line names its job."""

import json
import logging
import math
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, ClassVar, TextIO

from scheduler.model.context import active
from scheduler.model.outcome import describe
from scheduler.model.redact import redact
from scheduler.settings import Settings

_OWN_LOGGERS = ("scheduler", "scheduler.job", "scheduler.audit")
_NOT_EXTRAS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_MAX_DEPTH = 8
# Control characters, line separators, and the marks that reorder text on a screen.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _SafeLog(logging.LoggerAdapter[logging.Logger]):
    """A logger that never raises, whatever the application's log filters and handlers do."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        try:
            self.logger.log(level, msg, *args, stacklevel=2, **kwargs)
        except BaseException as error:
            # The record is not printed, because a filter may be there to remove secrets from it.
            with suppress(Exception):
                print(f"The scheduler could not log a line. {describe(error)}", file=sys.stderr)


log = _SafeLog(logging.getLogger("scheduler"))
audit_log = _SafeLog(logging.getLogger("scheduler.audit"))
audit_log.setLevel(logging.INFO)  # Its own level, so that a quieter `log_level` keeps these lines.


def configure_logging(settings: Settings) -> None:
    """Send the lines of every logger to standard error, as `scheduler worker` does.

    Secrets are masked, and a line from inside a run carries the job's name and id. This replaces
    the application's console handlers, unless `log_format` is "none". A second call replaces the
    first.

    Args:
        settings: Usually `app.settings`. Its `log_level` and `log_format` are used.
    """
    for name in _OWN_LOGGERS:
        logging.getLogger(name).__class__ = _OwnLogger
    if settings.log_format == "none":
        _OwnLogger.console = None
        if "log_level" in settings.model_fields_set:
            log.setLevel(settings.log_level)
        # Python uses this handler when there is no other, as after the worker's forced exit.
        if logging.lastResort:
            logging.lastResort.setFormatter(TextFormatter())
        return
    console = _OwnLogger.console = _Console(sys.stderr)
    console.setFormatter(_formatter(settings))
    logging.root.setLevel(settings.log_level)
    # At DEBUG the driver logs every command, with the jobs' data.
    logging.getLogger("pymongo").setLevel(max(logging.root.level, logging.INFO))
    logging.captureWarnings(True)
    console.take_over()


@contextmanager
def audit_on_stderr(settings: Settings) -> Iterator[None]:
    """Print the audit log on standard error during the block, and leave logging as it was.

    The application's handlers for files and services get the lines too. Its console handlers do
    not, because they would repeat a line, or put it in a command's standard output.
    """
    audit = audit_log.logger
    handlers = (*audit.handlers, *log.logger.handlers, *logging.root.handlers)

    def is_other(record: logging.LogRecord) -> bool:
        return record.name != audit.name

    with ExitStack() as undo:
        for handler in filter(_is_console, handlers):
            handler.addFilter(is_other)
            undo.callback(handler.removeFilter, is_other)
        own = logging.StreamHandler(sys.stderr)
        own.setFormatter(_formatter(settings))
        audit.addHandler(own)
        undo.callback(audit.removeHandler, own)
        # An application's `dictConfig` disables the loggers that it does not name.
        undo.callback(setattr, audit, "disabled", audit.disabled)
        audit.disabled = False
        yield


def _formatter(settings: Settings) -> logging.Formatter:
    chosen = settings.log_format
    as_text = chosen == "text" or (chosen != "json" and sys.stderr.isatty())
    return TextFormatter() if as_text else JsonFormatter()


def all_loggers() -> dict[str, logging.Logger]:
    """Every logger that exists, by name. The root's name is empty."""
    known = {"": logging.root, **logging.root.manager.loggerDict}
    return {name: one for name, one in known.items() if isinstance(one, logging.Logger)}


class _Console(logging.StreamHandler[TextIO]):
    """The only handler that writes to the console. Another would repeat each line, unmasked."""

    _last_route: object = None

    def take_over_if_changed(self) -> None:
        if _route() != self._last_route:
            self.take_over()

    def take_over(self) -> None:
        replaced = False
        for logger in all_loggers().values():
            others = [one for one in logger.handlers if one is not self and _is_console(one)]
            # Django always has these. They show none of our lines, so "none" would be bad advice.
            if logger.name not in ("django", "django.server"):
                replaced |= any(not isinstance(one, _Console) for one in others)
            for other in others:
                logger.removeHandler(other)
            is_last_logger = not logger.propagate and (bool(others) or logger.name in _OWN_LOGGERS)
            if logger is logging.root or is_last_logger:
                logger.addHandler(self)
        self._last_route = _route()
        if replaced:
            log.info(
                "This log replaces the application's console handlers. "
                'To keep those instead, set log_format = "none".'
            )


def _route() -> object:
    """The handlers that the scheduler's own lines reach, to compare with an earlier state."""
    return log.logger.propagate, *log.logger.handlers, *logging.root.handlers


def _is_console(handler: logging.Handler) -> bool:
    if isinstance(handler, logging.FileHandler):
        return handler.baseFilename in ("/dev/stdout", "/dev/stderr")
    rich_console = getattr(handler, "console", None)
    stream = getattr(handler, "stream", None) or getattr(rich_console, "file", None)
    consoles = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
    return isinstance(handler, _Console) or (stream is not None and stream in consoles)


class _OwnLogger(logging.Logger):
    """A logger of the scheduler's, which keeps working when the application sets up logging.

    `dictConfig` and `fileConfig` disable every logger that they do not name, and replace the
    root's handlers. A lifespan or a job may call them at any time, as Alembic's migrations do.
    """

    console: ClassVar[_Console | None] = None

    @property
    def disabled(self) -> bool:
        return False

    @disabled.setter
    def disabled(self, value: bool) -> None:
        pass

    def handle(self, record: logging.LogRecord) -> None:
        if self.console:
            self.console.take_over_if_changed()
        super().handle(record)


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
        return json.dumps(own | _json_safe(extras))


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
        # Otherwise `logging` would print the arguments unmasked and on many lines.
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


def _json_safe(value: Any, depth: int = 0) -> Any:
    """The value as strict JSON can hold it, with its passwords masked."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        return {_text(key): _json_safe(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        return [_json_safe(item, depth + 1) for item in value]
    return _text(value)


def _text(value: object) -> str:
    try:
        return redact(str(value))
    except Exception:
        return f"<unprintable {type(value).__name__}>"
