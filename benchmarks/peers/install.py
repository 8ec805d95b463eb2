"""Installs the peers and their servers into the user's cache, each apart from the project."""

import asyncio
import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from tests.support.postgres import installed_programs

REDIS = "redis-server 8.*"
POSTGRES = "postgresql 17.*"


def python_with(packages: Sequence[str]) -> Path:
    """The interpreter of a virtual environment that has these packages."""

    def build(folder: Path) -> None:
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
        install = [*uv, "pip", "install", "--compile-bytecode", "--python", folder]
        subprocess.run([*install, *packages], check=True)

    return _once([*packages, f"Python {sys.version.split()[0]}"], build) / "bin/python"


def node_folder_with(packages: Sequence[str]) -> Path:
    """A folder whose `node_modules` has these packages."""

    def build(folder: Path) -> None:
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        command = ["npm", "install", "--prefix", folder, *options, *packages]
        subprocess.run(command, check=True, stdout=sys.stderr)

    return _once(packages, build)


def redis_programs() -> Path:
    """The folder of `redis-server` and `redis-cli`."""
    if program := shutil.which("redis-server"):
        return Path(program).parent
    return _once([REDIS], lambda folder: asyncio.run(_from_conda_forge(REDIS, folder))) / "bin"


def postgres_programs() -> Path:
    """The folder of `initdb` and `pg_ctl`."""
    if installed := installed_programs():
        return installed
    return (
        _once([POSTGRES], lambda folder: asyncio.run(_from_conda_forge(POSTGRES, folder))) / "bin"
    )


async def _from_conda_forge(package: str, folder: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    downloads = folder / "downloads"
    gateway = Gateway(cache_dir=downloads / "index")
    system = VirtualPackage.detect()
    records = await solve(["conda-forge"], [package], gateway=gateway, virtual_packages=system)
    await install(records, folder, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads)


def _once(contents: Sequence[str], build: Callable[[Path], None]) -> Path:
    """A folder named after its contents, so that a changed pin gets a new one."""
    root = user_cache_path("mongo-scheduler") / "peers"
    root.mkdir(parents=True, exist_ok=True)
    label = ", ".join(contents)
    folder = root / hashlib.sha256(label.encode()).hexdigest()[:12]
    with FileLock(root / "install.lock"):
        if not (folder / ".complete").exists():
            print(f"Installing {label} into {folder} (once).", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".complete").write_text(label)
    return folder
