import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler.local import LocalMongoError, binary, find_mongod


def program(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho db version v{version}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def installs(tmp_path, monkeypatch):
    """A machine with no mongod, and the prefixes that are then installed on it."""
    monkeypatch.delenv("SCHEDULER_MONGOD", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    prefixes = []

    async def install(prefix, downloads):
        prefixes.append(prefix)
        program(prefix / "bin/mongod", "8.0.0")

    monkeypatch.setattr(binary, "_install", install)
    return prefixes


@pytest.mark.parametrize("version", ["7.0.0", "8.2.1", "10.0.0"])
def test_a_recent_mongod_on_the_path_is_used(tmp_path, version):
    on_path = program(tmp_path / "bin/mongod", version)
    assert find_mongod() == on_path


def test_an_old_mongod_on_the_path_is_passed_over(tmp_path, installs):
    program(tmp_path / "bin/mongod", "6.0.19")
    assert find_mongod() == installs[0] / "bin/mongod"


def test_the_variable_wins_over_the_path(tmp_path, monkeypatch):
    program(tmp_path / "bin/mongod", "8.0.0")
    chosen = program(tmp_path / "my tools/mongod", "7.0.0")
    monkeypatch.setenv("SCHEDULER_MONGOD", "~/my tools/mongod")
    assert find_mongod() == chosen


@pytest.mark.parametrize("value", ["missing", "old", "old/mongod"])
def test_a_variable_that_names_no_recent_mongod_is_an_error(tmp_path, monkeypatch, value):
    program(tmp_path / "old/mongod", "6.0.19")
    monkeypatch.setenv("SCHEDULER_MONGOD", str(tmp_path / value))
    with pytest.raises(LocalMongoError, match=f'SCHEDULER_MONGOD is ".*{value}"'):
        find_mongod()


def test_callers_at_once_share_one_install(installs):
    with ThreadPoolExecutor(8) as threads:
        found = set(threads.map(lambda _: find_mongod(), range(8)))
    (prefix,) = installs
    assert found == {prefix / "bin/mongod"}


def test_an_interrupted_install_is_done_again_from_nothing(monkeypatch, installs):
    async def break_off(prefix, downloads):
        program(prefix / "bin/mongod", "8.0.0")
        (prefix / "half").touch()
        raise LocalMongoError

    with monkeypatch.context() as patch:
        patch.setattr(binary, "_install", break_off)
        with pytest.raises(LocalMongoError):
            find_mongod()

    find_mongod()

    (prefix,) = installs
    assert not (prefix / "half").exists()


def test_it_installs_from_inside_an_event_loop(installs):
    async def find():
        return find_mongod()

    assert asyncio.run(find()) == installs[0] / "bin/mongod"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(binary, "find_spec", lambda name: None)
    with pytest.raises(LocalMongoError, match='"local" extra'):
        find_mongod()
