from pathlib import Path
from types import SimpleNamespace

import pytest
from bson import json_util

FIXTURES = Path(__file__).parent / "fixtures"
AWARE = json_util.JSONOptions(tz_aware=True)


def load(version):
    made = json_util.loads((FIXTURES / f"agenda{version}.json").read_text(), json_options=AWARE)
    return SimpleNamespace(
        major=version,
        zone=made["zone"],
        now=made["madeAt"],
        jobs=made["jobs"],
        named={job["name"]: job for job in made["jobs"]},
        readings=made["readings"],
        readings_from=made["from"],
    )


@pytest.fixture(params=[5, 6], ids="agenda{}".format)
def agenda(request):
    """What the real Agenda wrote, in each version."""
    return load(request.param)


@pytest.fixture
def five():
    return load(5)


@pytest.fixture
def six():
    return load(6)
