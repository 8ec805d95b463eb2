"""The released versions, read from git."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

RELEASES = {
    "format1": "ab79ed2",
}
ROOT = Path(__file__).parents[2]
# `make matrix` names another Python, as its own packages may be older than a release allows.
PYTHON = os.environ.get("TEST_RELEASES_PYTHON", sys.executable)


def git(command, commit, *args):
    """The output of a git command on a released commit."""
    done = subprocess.run(["git", *command.split(), commit, *args], cwd=ROOT, capture_output=True)
    if done.returncode:
        pytest.fail(
            f"The upgrade tests need the released commit {commit}, and git cannot read it: "
            f"{done.stderr.decode().strip()}\n"
            "Run them in a clone with its whole history. In a shallow one: git fetch --unshallow",
            pytrace=False,
        )
    return done.stdout


def export(commit, package, folder):
    """Put one package of a commit into `folder`, and return that folder."""
    archive = git("archive", commit, package)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def pages(commit):
    """The text of each page of a commit's docs, by path."""
    paths = git("ls-tree -r --name-only", commit, "README.md", "docs").decode().splitlines()
    return {
        path: git("show", f"{commit}:{path}").decode() for path in paths if path.endswith(".md")
    }
