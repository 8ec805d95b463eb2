"""Runs `mongod` processes on loopback, alone or as a replica set."""

import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pymongo import MongoClient
from pymongo.errors import AutoReconnect, OperationFailure
from pymongo.uri_parser import parse_uri

from scheduler.local import binary
from scheduler.local.binary import LocalMongoError, find_mongod, require_extra

HOST = "127.0.0.1"
_START_STOP_TIMEOUT = 120  # Seconds. Recovery after a crash can be slow.
_LISTENING = b"Waiting for connections"

_ALREADY_INITIALIZED = 23
_PRIMARY_TIMEOUT = 60  # seconds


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
            # In its own session, the server does not get Ctrl-C. Workers need it to stop cleanly.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                env=binary.server_environment(),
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
                self._process.wait(_START_STOP_TIMEOUT)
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
            # By default a member keeps running for 15 seconds after SIGTERM.
            command.append("--setParameter=shutdownTimeoutMillisForSignaledShutdown=100")
        return [*command, *self._args]

    def _wait_until_listening(self) -> None:
        # Read the log instead of sending a ping, which another server on this port could answer.
        deadline = time.monotonic() + _START_STOP_TIMEOUT
        while _LISTENING not in self.log.read_bytes():
            if not self.pid or time.monotonic() > deadline:
                raise LocalMongoError(
                    f"mongod did not start on {self.address}. Its log is {self.log}:\n"
                    + self._errors_in_log()
                )
            time.sleep(0.05)

    def _errors_in_log(self) -> str:
        lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines()
        errors = [line for line in lines if '"s":"E"' in line or '"s":"F"' in line]
        shown = (errors or lines[-3:])[:3]
        if binary.kernel_rules_out_8() and binary.version_of_data(self.directory) == binary.NEWEST:
            shown.append(
                "This data needs MongoDB 8, which on this kernel needs glibc 2.35 or newer. "
                f"To start afresh on MongoDB 7.0, move or delete {self.directory}."
            )
        return "\n".join(shown)


def initiate(first: Mongod, *others: Mongod, election_timeout: float = 2) -> str:
    """Join running members into their replica set, wait for its primary, and return its URL.

    A set that exists is left as it is, so after a restart this only waits. `election_timeout` is
    how many seconds the members do without a primary before they elect one.
    """
    members = (first, *others)
    config = {
        "_id": first.replica_set,
        "members": [{"_id": n, "host": member.address} for n, member in enumerate(members)],
        "settings": {"electionTimeoutMillis": round(election_timeout * 1000)},
    }
    try:
        _command(first, "replSetInitiate", config)
    except OperationFailure as error:
        if error.code != _ALREADY_INITIALIZED:
            raise LocalMongoError(f"Cannot form the replica set: {error}") from error
    deadline = time.monotonic() + _PRIMARY_TIMEOUT
    while not any(map(_is_primary, members)):
        if time.monotonic() > deadline:
            raise LocalMongoError(f"The replica set elected no primary. See {first.log}.")
        time.sleep(0.05)
    hosts = ",".join(member.address for member in members)
    return f"mongodb://{hosts}/?replicaSet={first.replica_set}"


def dev_server_for(url: str) -> Mongod | None:
    """The server that `scheduler dev` should start at `url`, or None if it should start none.

    There is one only for a plain loopback URL at which nothing answers.
    """
    if not url.startswith("mongodb://"):
        return None
    parts = parse_uri(url, validate=False)
    (host, port), *other_hosts = parts["nodelist"]
    # Credentials, TLS or a set's name describe a server that someone set up, and that is down.
    options = {name.lower() for name in parts["options"]}
    set_up = parts["username"] or options & {"authmechanism", "replicaset", "ssl", "tls"}
    if set_up or other_hosts or host not in (HOST, "localhost") or _answers(host, port):
        return None

    require_extra()
    from platformdirs import user_data_path

    # A replica set remembers its address, so each port has its own data.
    directory = user_data_path("mongo-scheduler") / f"mongodb-{port}"
    return Mongod(directory, port=port, replica_set="dev", args=["--wiredTigerCacheSizeGB=1"])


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


def _is_primary(member: Mongod) -> bool:
    try:
        return bool(member.pid and _command(member, "hello")["isWritablePrimary"])
    except AutoReconnect:  # a member drops connections as it changes state
        return False


def _command(member: Mongod, name: str, value: object = 1) -> dict[str, Any]:
    client: MongoClient[dict[str, Any]] = MongoClient(member.url, directConnection=True)
    with client:
        return client.admin.command(name, value)


def _answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True
