"""A real PostgreSQL, for the tests of Django and for the benchmarks."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from scheduler.local.mongod import HOST, free_port


def installed_programs():
    """The folder of `initdb` and `pg_ctl`, or None. Debian's packages keep it off the PATH."""
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    found = shutil.which("initdb") or max(debian, default=None)
    return found and Path(found).resolve().parent


class Postgres:
    """It has the default settings, and the user `postgres` needs no password."""

    def __init__(self, programs, directory):
        self.port = free_port()
        self.url = f"postgresql://postgres@{HOST}:{self.port}/postgres"
        self.django = {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": HOST,
            "PORT": self.port,
            "USER": "postgres",
            "NAME": "postgres",
        }
        self._programs, self._directory = programs, directory
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.

    def start(self):
        if self._user:
            shutil.chown(self._directory, self._user)
        self._run("initdb", "--auth=trust", "--username=postgres", "--no-sync")
        options = f"--options=-h {HOST} -p {self.port} -k {self._directory}"
        self._run("pg_ctl", "start", "--log=log", options)

    def restart(self):
        self._run("pg_ctl", "restart", "--log=log", "--mode=fast")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata", self._directory, *arguments]
        subprocess.run(
            command, check=True, user=self._user, cwd=self._directory, stdout=subprocess.DEVNULL
        )


@contextmanager
def postgres(programs):
    with tempfile.TemporaryDirectory(prefix="scheduler-postgres-") as directory:
        server = Postgres(programs, directory)
        server.start()
        try:
            yield server
        finally:
            server.stop()
