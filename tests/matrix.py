"""Runs the tests on the oldest and on the newest versions that the project supports.

    make matrix                              # both runs
    make matrix ARGS="oldest tests/when -x"  # one run; the other words go to pytest

Python and MongoDB come from conda-forge into the user's cache.
"""

import asyncio
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path
from rattler import Gateway, VirtualPackage, install, solve

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Versions:
    python: str
    mongodb: str
    resolution: str
    """How uv chooses the versions of the package's own dependencies."""


RUNS = {
    "oldest": Versions(python="3.11", mongodb="7.0", resolution="lowest-direct"),
    "newest": Versions(python="3.14", mongodb="8", resolution="highest"),
}


async def from_conda_forge(package: str, series: str) -> Path:
    """Install or update to the newest release of a series, and return the folder of programs."""
    cache = user_cache_path("mongo-scheduler") / "matrix"
    prefix = cache / f"{package}-{series}"
    with FileLock(cache / "install.lock"):
        records = await solve(
            ["conda-forge"],
            [f"{package} {series}.*"],
            gateway=Gateway(cache_dir=cache / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(records, prefix, cache_dir=cache / "packages", show_progress=False)
    version = next(record.version for record in records if record.name.normalized == package)
    print(f"{package}=={version}", flush=True)
    return prefix / "bin"


def uv(*args: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *args], cwd=ROOT, check=True)


def make_environment(folder: Path, python: Path, resolution: str) -> None:
    """Pin the direct dependencies first, so that the test tools are recent in either run."""
    pins = folder / "pins.txt"
    uv("venv", "--clear", "--seed", "--python", python, folder)
    package = ["--python", folder, "--all-extras", "pyproject.toml"]
    direct = ["--no-deps", "--no-header", "--no-annotate", "--resolution", resolution]
    uv("pip", "compile", *direct, "--output-file", pins, *package)
    print(pins.read_text(), flush=True)
    wanted = ["--requirements", pins, "--group", "dev", "--editable", "."]
    uv("pip", "install", "--python", folder, "--compile-bytecode", *wanted)


def passes(name: str, pytest_args: list[str]) -> bool:
    print(f"--- {name} ---", flush=True)
    versions, folder = RUNS[name], ROOT / ".venv" / "matrix" / name
    python = asyncio.run(from_conda_forge("python", versions.python)) / "python"
    mongod = asyncio.run(from_conda_forge("mongodb", versions.mongodb)) / "mongod"
    make_environment(folder, python, versions.resolution)
    env = os.environ | {"SCHEDULER_MONGOD": str(mongod), "TEST_RELEASES_PYTHON": sys.executable}
    command = [folder / "bin" / "pytest", *pytest_args]
    return subprocess.run(command, cwd=ROOT, env=env).returncode == 0


def main(args: list[str]) -> int:
    names = [arg for arg in args if arg in RUNS] or list(RUNS)
    pytest_args = [arg for arg in args if arg not in RUNS]
    results = {name: passes(name, pytest_args) for name in names}
    for name, passed in results.items():
        print(f"{name}: {'passed' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
