import pytest

from tests.upgrade.releases import PYTHON, RELEASES, export


@pytest.fixture(scope="session", params=RELEASES)
def released_code(request, tmp_path_factory):
    """A folder with the `scheduler` package of each release in turn."""
    return export(RELEASES[request.param], "scheduler", tmp_path_factory.mktemp(request.param))


@pytest.fixture
def released(deployment, released_code):
    """`deployment`, with the same files and database, but its processes run the released code."""
    return deployment.importing_from(released_code, PYTHON)
