"""Writes the audit log's line for a change that a command makes."""

import getpass
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from scheduler.app import Scheduler
from scheduler.audit import recording
from scheduler.logs import audit_on_stderr


@contextmanager
def audited(
    app: Scheduler, action: str, selection: Mapping[str, Any]
) -> Iterator[Callable[[int], None]]:
    """Log the block's change, also if it fails. The block reports how many it has changed."""
    by = f"{_user()}@{socket.gethostname()}"
    with audit_on_stderr(app.settings), recording(action, selection, by=by) as changed:
        yield changed


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user that has no name.
        return str(os.getuid())
