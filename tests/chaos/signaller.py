"""Sends each order its signals: one before the wait, one as the wait begins, and one after that."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from scheduler import Refused, Unavailable
from tests.chaos.threads import repeating, wait_for
from tests.chaos.trace import Sent, Trace

# For each signal in turn: the event of the order that it follows, and by how many seconds.
_CUES = [("reached", "charge", 0), ("began", "prepare 1", 0), ("suspended", "signal 2", 0.2)]


class Signaller:
    def __init__(self, app, folder, pool):
        self._app = app
        self._trace = Trace(folder)
        self._pool = pool
        self._read = 0
        self._due = {}
        self._sending = {}
        self._next = Counter()
        self.sent = []
        self.repeats = 0

    def send_due(self):
        self._trace.read()
        for job, call in self._trace.calls[self._read :]:
            for number, (event, name, delay) in enumerate(_CUES):
                if (call.event, call.name) == (event, name) and number >= self._next[job]:
                    self._due.setdefault((job, number), call.at + delay)
        self._read = len(self._trace.calls)
        for job, sending in list(self._sending.items()):
            if sending.done():
                self._sending.pop(job).result()
        for (job, number), at in list(self._due.items()):
            if at <= time.monotonic() and number == self._next[job] and job not in self._sending:
                self._sending[job] = self._pool.submit(self._send, job, number)
                self._next[job] += 1
                del self._due[job, number]

    def _send(self, job, number):
        def send():
            try:
                self._app.sync.signal("go", number, id=job, once=f"go-{number}")
            except (Unavailable, Refused):
                self.repeats += 1
                return False
            return True

        begin = time.monotonic()
        wait_for(send, "a signal to be stored")
        self.sent.append(Sent(job, number, begin, time.monotonic()))
        wait_for(send, "a signal to be dropped")  # As a webhook that is delivered twice.


@contextmanager
def signalling(app, folder):
    with ThreadPoolExecutor(50) as pool:
        signaller = Signaller(app, folder, pool)
        with repeating(signaller.send_due, 0.03):
            yield signaller
