"""One `mongod` process on loopback."""

import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from scheduler.local import versions
from scheduler.local.binary import LocalMongoError, find_mongod

HOST = "127.0.0.1"
_PATIENCE = 120  # seconds to start or to stop; recovery after a crash can be slow
_LISTENING = b"Waiting for connections"


def free_port() -> int:
    """Pick an unused loopback port.

    It lies below the ports that systems give to outgoing connections, one of which could
    otherwise take it while its server restarts.
    """
    for port in random.SystemRandom().sample(range(10_000, 27_000), 100):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port
    raise LocalMongoError(f"Found no free port on {HOST}.")


class Mongod:
    """A server that keeps its data in `directory`, and its port from one start to the next.

    A member of a `replica_set` takes writes once `initiate` has returned.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        port: int | None = None,
        replica_set: str | None = None,
        args: Sequence[str] = (),
    ) -> None:
        self.directory = Path(directory)
        self.log = self.directory / "mongod.log"
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.url = f"mongodb://{self.address}"
        self.replica_set = replica_set
        self._args = tuple(args)
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        """The process id, or None while the server is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> None:
        """Start the server unless it is running, and wait until it accepts connections."""
        if self.pid:
            return
        command = self._command()
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.log.exists():
            self.log.replace(self.directory / "mongod.previous.log")
        with self.log.open("wb") as log:
            # Its own session keeps Ctrl-C away: workers need the server in order to stop cleanly.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                env=versions.server_environment(),
            )
        try:
            self._wait_until_listening()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut the server down cleanly, and wait until it has gone."""
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(_PATIENCE)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        """End the server as a crash would."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _command(self) -> list[str]:
        command = [str(find_mongod(self.directory)), f"--dbpath={self.directory}"]
        command += [f"--bind_ip={HOST}", f"--port={self.port}"]
        if sys.platform != "win32":
            command.append("--nounixsocket")
        if self.replica_set:
            command.append(f"--replSet={self.replica_set}")
            # By default a member lingers for 15 seconds after SIGTERM.
            command.append("--setParameter=shutdownTimeoutMillisForSignaledShutdown=100")
        return [*command, *self._args]

    def _wait_until_listening(self) -> None:
        # The log tells, where a ping could be answered by another server on the same port.
        deadline = time.monotonic() + _PATIENCE
        while _LISTENING not in self.log.read_bytes():
            if not self.pid or time.monotonic() > deadline:
                raise LocalMongoError(
                    f"mongod did not start on {self.address}. Its log is {self.log}:\n"
                    + self._complaint()
                )
            time.sleep(0.05)

    def _complaint(self) -> str:
        lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines()
        errors = [line for line in lines if '"s":"E"' in line or '"s":"F"' in line]
        shown = (errors or lines[-3:])[:3]
        if versions.kernel_rules_out_8() and versions.of_data(self.directory) == versions.NEWEST:
            shown.append(
                "This data needs MongoDB 8, which on this kernel needs glibc 2.35 or newer. "
                f"To start afresh on MongoDB 7.0, move or delete {self.directory}."
            )
        return "\n".join(shown)
