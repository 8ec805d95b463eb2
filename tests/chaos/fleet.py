"""`scheduler worker` commands, each started again when it exits, as an orchestrator would.

A command runs handlers in its own process at first, and in a child once it has replaced that
worker. Faults and checks are about the processes that run handlers, which the traces name.
"""

import os
from contextlib import contextmanager

from tests.chaos.threads import repeating
from tests.chaos.trace import DATABASE, LOCK_LIFETIME, STALL
from tests.support.processes import Deployment
from tests.upgrade.releases import PYTHON, RELEASES, ROOT, export


class Fleet:
    def __init__(self, deployment, trace, size, released):
        self._deployment = deployment
        self._trace = trace
        if released:
            (code := deployment.folder / "released").mkdir()
            export(list(RELEASES.values())[-1], "scheduler", code)
            self._released = deployment.importing_from(code, PYTHON)
        self._started = {}
        self.commands = [self._start(released=place < released) for place in range(size)]

    def _start(self, released):
        # The released code never frees a job whose thread hangs.
        command = (self._released if released else self._deployment).worker(
            *(["--exclude=hanging"] if released else []),
            app=f"tests.chaos.{'workloads' if released else 'workflows'}:app",
            lock_lifetime=LOCK_LIFETIME,
            shutdown_timeout=0.3,
            process_every=0.2,
            log_level="WARNING",
        )
        command.released = released
        self._started[command.pid] = command
        return command

    def restart(self):
        for place, command in enumerate(self.commands):
            if command.poll() is not None:
                self.commands[place] = self._start(command.released)

    def command_of(self, pid):
        return self._started.get(pid) or self._started[self._trace.parents[pid]]

    def released(self):
        """The processes that ran the released code."""
        return {pid for pid, command in self._started.items() if command.released}

    def exits(self):
        """The processes whose traces have ended, with the exit code if the command ended too."""
        trace = self._trace
        seen = {pid: at for pid, at in trace.last_seen.items() if pid not in trace.children}
        exits = {pid: None for pid in seen if seen[pid] < max(seen.values()) - STALL}
        last = {self.command_of(pid): pid for pid in sorted(seen, key=seen.get)}
        for command in list(self._started.values()):
            if command.returncode is not None:
                exits[last.get(command, command.pid)] = command.returncode
        return exits


@contextmanager
def fleet(folder, url, trace, size, released):
    # Workers import their app from their own directory.
    os.symlink(ROOT / "tests", folder / "tests")
    made = Fleet(Deployment(folder, url, DATABASE), trace, size, released)
    try:
        with repeating(made.restart, 0.05):
            yield made
    finally:
        for command in made.commands:
            command.kill()  # Its children die with it.
            command.wait()
