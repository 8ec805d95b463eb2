import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def pins(lock):
    lines = (ROOT / "requirements" / lock).read_text().splitlines()
    found = [Requirement(line) for line in lines if not line.startswith("#")]
    return {pin.name: str(pin.specifier).removeprefix("==") for pin in found}


def test_the_wheel_holds_the_whole_typed_package_and_nothing_else(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert {name.split("/")[0] for name in names} == {"scheduler"}
    assert "scheduler/py.typed" in names
    assert names >= {path.relative_to(ROOT).as_posix() for path in ROOT.glob("scheduler/**/*.py")}
    templates = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("scheduler/**/*.tmpl")}
    assert "scheduler/cli/templates/.gitignore.tmpl" in templates
    assert names >= templates


@pytest.mark.parametrize(
    ("lock", "groups"),
    [
        ("runtime.txt", [PYPROJECT["project"]["dependencies"]]),
        (
            "dev.txt",
            [
                PYPROJECT["project"]["dependencies"],
                *PYPROJECT["project"]["optional-dependencies"].values(),
                PYPROJECT["dependency-groups"]["dev"],
            ],
        ),
    ],
)
def test_the_lock_pins_what_pyproject_asks_for_with_no_address(lock, groups):
    pinned = pins(lock)
    for wanted in (Requirement(line) for group in groups for line in group):
        assert wanted.name in pinned, "run: make lock"
        assert pinned[wanted.name] in wanted.specifier, "run: make lock"
    assert "://" not in (ROOT / "requirements" / lock).read_text()


def test_the_image_gets_the_versions_that_the_tests_ran_on():
    assert pins("runtime.txt").items() <= pins("dev.txt").items()
