"""Finds a `mongod` program that runs on this machine, and installs one if there is none.

From Linux 6.19 on, MongoDB 8 refuses to start, or crashes, if its memory allocator registers the
kernel's restartable sequences (rseq). The allocator cannot register them once glibc has done so,
and glibc does from 2.35 on, unless `GLIBC_TUNABLES` tells it not to. MongoDB 7.0 has another
allocator.
"""

import asyncio
import os
import platform
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from multiprocessing.pool import ThreadPool
from pathlib import Path

from scheduler.errors import SchedulerError
from scheduler.settings import read_variable

Version = tuple[int, int]

OLDEST: Version = (7, 0)
NEWEST: Version = (8, 0)

_PROGRAM = "Library/bin/mongod.exe" if sys.platform == "win32" else "bin/mongod"
_EXTRA = ("filelock", "platformdirs", "rattler")
_BRING_YOUR_OWN = "put mongod 7.0 or newer on PATH, or set SCHEDULER_MONGOD to its path"


class LocalMongoError(SchedulerError):
    """The local MongoDB cannot be installed or started."""


def find_mongod(directory: Path | None = None) -> Path:
    """Return `SCHEDULER_MONGOD`, else a suitable `mongod` on PATH, else one in the user's cache.

    If `directory` holds data, a program from PATH or the cache is one that can open that data.
    """
    if chosen := read_variable("mongod"):
        program = shutil.which(os.path.expanduser(chosen))
        if not program or _version_of_program(program) < OLDEST:
            raise LocalMongoError(
                f'SCHEDULER_MONGOD is "{chosen}", which does not run as mongod 7.0 or newer. '
                "Set it to the program's path, such as /opt/mongodb/bin/mongod, or unset it."
            )
        return Path(program)
    needed = version_of_data(directory) if directory else None
    if program := shutil.which("mongod"):
        version = _version_of_program(program)
        starts = version < (8, 0) or not kernel_rules_out_8()
        if starts and version >= (needed or OLDEST):
            return Path(program)
    major, minor = needed or _version_for_new_data()
    return _cached_mongod(f"{major}.{minor}")


def require_extra() -> None:
    """Raise unless the packages of the "local" extra are installed."""
    if not all(map(find_spec, _EXTRA)):
        raise LocalMongoError(
            'A local MongoDB needs the "local" extra of this package. Install it again with that '
            'extra (in a checkout: pip install ".[local]"), or use a MongoDB that is running.'
        )


def kernel_rules_out_8() -> bool:
    return _kernel_is_affected() and _parse_version(platform.libc_ver()[1]) < (2, 35)


def server_environment() -> dict[str, str]:
    """This process's environment, with glibc's rseq turned on where MongoDB 8 needs that."""
    environment = dict(os.environ)
    if _kernel_is_affected():
        tunables = [environment.get("GLIBC_TUNABLES"), "glibc.pthread.rseq=1"]  # The last wins.
        environment["GLIBC_TUNABLES"] = ":".join(filter(None, tunables))
    return environment


def version_of_data(directory: Path) -> Version | None:
    """The release that last ran on a data directory. None if there is no data yet."""
    try:
        metadata = (directory / "WiredTiger.turtle").read_text(encoding="utf-8")
    except FileNotFoundError:
        return None
    # The file names only the storage engine's version, which is 11.2 in MongoDB 7.0.
    return OLDEST if _parse_version(metadata) <= (11, 2) else NEWEST


def _version_for_new_data() -> Version:
    # conda-forge builds 7.0 for every system, and 8.0 at least for Linux.
    if sys.platform != "linux" or kernel_rules_out_8():
        return OLDEST
    # MongoDB's release notes name these kernels as ones that 8.0 refuses, so do not rely on glibc.
    kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:3]))
    return OLDEST if (6, 19) <= kernel <= (7, 0, 13) else NEWEST


def _kernel_is_affected() -> bool:
    return sys.platform == "linux" and _parse_version(platform.release()) >= (6, 19)


def _parse_version(text: str) -> Version:
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _version_of_program(program: str) -> Version:
    """(0, 0) for a program that does not run as mongod."""
    try:
        output = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            env=server_environment(),
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0, 0
    found = re.search(rb"db version v(\d+)\.(\d+)", output)
    return (int(found[1]), int(found[2])) if found else (0, 0)


async def install_mongodb(series: str, prefix: Path, downloads: Path) -> None:
    """Install a release series, such as "8.0", from conda-forge into `prefix`."""
    from rattler import Gateway, VirtualPackage, install, solve

    try:
        records = await solve(
            ["conda-forge"],
            [f"mongodb {series}.*"],
            gateway=Gateway(cache_dir=downloads / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise LocalMongoError(
            f"Cannot install MongoDB {series} from conda-forge: {error}\n"
            f"Check the network and try again, or {_BRING_YOUR_OWN}."
        ) from error


def _cached_mongod(series: str) -> Path:
    require_extra()
    from filelock import FileLock
    from platformdirs import user_cache_path

    cache = user_cache_path("mongo-scheduler", ensure_exists=True)
    prefix = cache / f"mongodb-{series}"
    program, complete, downloads = prefix / _PROGRAM, prefix / ".complete", cache / "downloads"
    # Conda packages record their prefix, so they cannot be unpacked elsewhere and renamed.
    # Instead a marker file is written last. A folder without it is from an interrupted install.
    with FileLock(cache / "install.lock"):
        if not (complete.exists() and program.exists()):
            print(f"Installing MongoDB {series} into {prefix} (once).", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            # The caller's thread may already run an event loop. This pool's thread is a daemon,
            # so Ctrl-C does not wait for the download.
            with ThreadPool(1) as thread:
                thread.apply(asyncio.run, [install_mongodb(series, prefix, downloads)])
            complete.touch()
            shutil.rmtree(downloads, ignore_errors=True)
    return program
