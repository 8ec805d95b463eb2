"""Which MongoDB release can run on this machine, and which can open a data directory.

From Linux 6.19 on, MongoDB 8 refuses to start, or crashes, if its memory allocator registers the
kernel's restartable sequences (rseq). The allocator cannot do that once glibc has, and glibc does
from 2.35 on, unless `GLIBC_TUNABLES` tells it not to. MongoDB 7.0 has another allocator.
"""

import os
import platform
import re
import sys
from pathlib import Path

Version = tuple[int, int]

OLDEST: Version = (7, 0)
NEWEST: Version = (8, 0)


def kernel_rules_out_8() -> bool:
    return _kernel_is_affected() and _version(platform.libc_ver()[1]) < (2, 35)


def server_environment() -> dict[str, str]:
    """This process's environment, with glibc's rseq turned on where MongoDB 8 needs that."""
    environment = dict(os.environ)
    if _kernel_is_affected():
        tunables = [environment.get("GLIBC_TUNABLES"), "glibc.pthread.rseq=1"]  # The last wins.
        environment["GLIBC_TUNABLES"] = ":".join(filter(None, tunables))
    return environment


def for_new_data() -> Version:
    # conda-forge builds 7.0 for every system, and 8.0 at least for Linux.
    if sys.platform != "linux" or kernel_rules_out_8():
        return OLDEST
    # MongoDB's release notes name these kernels as ones that 8.0 refuses, so do not rely on glibc.
    kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:3]))
    return OLDEST if (6, 19) <= kernel <= (7, 0, 13) else NEWEST


def of_data(directory: Path) -> Version | None:
    """The release that last ran on a data directory. None if there is no data yet."""
    try:
        metadata = (directory / "WiredTiger.turtle").read_text(encoding="utf-8")
    except FileNotFoundError:
        return None
    # The file names only the storage engine's version, which is 11.2 in MongoDB 7.0.
    return OLDEST if _version(metadata) <= (11, 2) else NEWEST


def _kernel_is_affected() -> bool:
    return sys.platform == "linux" and _version(platform.release()) >= (6, 19)


def _version(text: str) -> Version:
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else (0, 0)
