import pytest

from tests.support.pages import python_blocks, run_examples
from tests.upgrade.releases import RELEASES, export, pages


def pytest_generate_tests(metafunc):
    found = [
        pytest.param(commit, text, id=f"{release}-{path}")
        for release, commit in RELEASES.items()
        for path, text in pages(commit).items()
        if python_blocks(text)
    ]
    metafunc.parametrize(("commit", "text"), found)


async def test_a_released_pages_examples_still_run(commit, text, deployment, tmp_path_factory):
    # A user's copy of the example jobs stays as it was when they upgrade the package.
    jobs = export(commit, "jobs", tmp_path_factory.mktemp("project"))
    assert await run_examples(text, deployment.importing_from(jobs)) == 0
