"""Waiting and repeating, for a harness that has no event loop."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.05)
    return value


@contextmanager
def repeating(action, pause):
    """Call `action` on a thread while the block lasts. Its error is raised at the end."""
    over = threading.Event()

    def repeat():
        while not over.wait(pause):
            action()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            over.set()
            future.result()
