from pathlib import Path
from types import SimpleNamespace

import pytest
from bson import json_util

FIXTURES = Path(__file__).parent / "fixtures"
AWARE = json_util.JSONOptions(tz_aware=True)


VERSIONS = {
    "agenda4.1": 4,
    "agenda4.2": 4,
    "agenda4.4": 4,
    "agenda5": 5,
    "agenda6-backend4.0.0": 6,
    "agenda6": 6,
    "hokify": "hokify",
    "pulse": "pulse",
}


def load(file):
    made = json_util.loads((FIXTURES / f"{file}.json").read_text(), json_options=AWARE)
    return SimpleNamespace(
        file=file,
        major=VERSIONS[file],
        zone=made["zone"],
        now=made["madeAt"],
        jobs=made["jobs"],
        named={job["name"]: job for job in made["jobs"]},
        readings=made["readings"],
        readings_from=made["from"],
        dated_runs=made["datedRuns"],
    )


@pytest.fixture(params=["agenda5", "agenda6"])
def agenda(request):
    """What the real Agenda wrote, in its two latest major versions."""
    return load(request.param)


@pytest.fixture(params=VERSIONS)
def any_version(request):
    return load(request.param)


@pytest.fixture
def five():
    return load("agenda5")


@pytest.fixture
def six():
    return load("agenda6")
