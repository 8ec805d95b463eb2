"""Replaces and updates jobs at about the moment when their runs end."""

import time
from itertools import count

from scheduler import Refused, Unavailable
from tests.chaos.trace import Edited

_VERSIONS = 3


class Editor:
    def __init__(self, app, random):
        self._app = app
        self._random = random
        self._keys = count()
        self.edited = []

    def edit_one_job(self):
        """A run takes 20 ms, and the pauses are of that length too."""
        key, edited = f"edited-{next(self._keys)}", None
        try:
            for version in range(_VERSIONS):
                job = self._app.sync.now("edited", {"version": version}, key=key, replace=True)
                edited = Edited(job.id, version, updated=False)
                time.sleep(self._random.uniform(0, 0.06))
            updated = self._app.sync.update({"data": {"note": "updated"}}, id=job.id)
            edited = edited._replace(updated=bool(updated))
        except (Unavailable, Refused):
            pass  # That call may have been stored or not. The calls before it still count.
        if edited:
            self.edited.append(edited)
