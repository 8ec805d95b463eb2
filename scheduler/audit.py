"""The audit log: one line for each change that is made over HTTP or by a command.

A line says who asked, what was selected and how many changed. It has the names of arguments but
never their values, which may be secrets.
"""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from scheduler import errors
from scheduler.logs import audit_log
from scheduler.model.codec import to_json
from scheduler.model.redact import redact

_USER_VALUES = {"data", "meta", "where"}
_NEVER_SHOWN = {"payload", "once"}
_MAX_TEXT = 200
_MAX_ITEMS = 20
_MAX_SELECTION = 2000


def record(
    action: str, selection: Mapping[str, Any], changed: int, *, by: str, error: str | None = None
) -> None:
    """Log one change.

    Args:
        action: What was done, such as "cancel".
        selection: The selectors, and the options that say what was changed.
        changed: How many jobs, names or workers changed.
        by: Who asked.
        error: The class of the error that ended the action. More than `changed` may have changed.
    """
    by, shown = _text(by), _summary(selection)
    # As JSON, so that a user's text cannot end its quotes or the line.
    selected = json.dumps(shown)
    if len(selected) > _MAX_SELECTION:
        shown = {word: "..." if len(json.dumps(v)) > _MAX_TEXT else v for word, v in shown.items()}
        selected = json.dumps(shown)[:_MAX_SELECTION]
    outcome = f"failed with {error} after at least {changed}" if error else str(changed)
    fields = {"action": action, "by": by, "selection": shown, "changed": changed, "error": error}
    # Where an application has set up no logging, Python prints only warnings.
    level = logging.INFO if audit_log.hasHandlers() else logging.WARNING
    message = "%s by %s: %s changed, for %s"
    audit_log.log(level, message, action, json.dumps(by), outcome, selected, extra=fields)


@contextmanager
def recording(
    action: str, selection: Mapping[str, Any], *, by: str
) -> Iterator[Callable[[int], None]]:
    """Log the change that the block makes, also if it fails partway or is cancelled.

    The block gets a function to call with the number changed so far. It suits `progress=`.
    """
    changed, error = 0, None

    def count(so_far: int) -> None:
        nonlocal changed
        changed = so_far

    try:
        yield count
    except BaseException as raised:
        error = _class_name(raised)  # Its message may quote an argument.
        raise
    finally:
        record(action, selection, changed, by=by, error=error)


def _class_name(error: BaseException) -> str:
    """The documented class, where the store has raised a subclass of its own."""
    public = (kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return next(public, type(error)).__name__


def _summary(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            _text(word): _summary(list(item) if word in _USER_VALUES else item)
            for word, item in value.items()
            if word not in _NEVER_SHOWN and (item is not None or word not in _USER_VALUES)
        }
    if isinstance(value, list | tuple | set | frozenset):
        first = [_summary(item) for item in islice(value, _MAX_ITEMS)]
        return first if len(value) <= _MAX_ITEMS else [*first, f"{_MAX_ITEMS} of {len(value)}"]
    value = to_json(value)
    return _text(value) if isinstance(value, str) else value


def _text(text: str) -> str:
    text = redact(text)  # Before it is cut, which could separate a secret from its label.
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}..."
