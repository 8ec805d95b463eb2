import asyncio
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler.local import LocalMongoError, Mongod, binary, find_mongod


def program(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho db version v{version}\n")
    path.chmod(0o755)
    return path


def machine(monkeypatch, kernel, glibc):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(platform, "release", lambda: kernel)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))


def data(directory, engine):
    (directory / "WiredTiger.turtle").write_text(
        f"WiredTiger version string\nWiredTiger {engine}: (November 16, 2023)\n"
    )
    return directory


@pytest.fixture(autouse=True)
def installs(tmp_path, monkeypatch):
    """A machine with no mongod, and the prefixes that are then installed on it."""
    monkeypatch.delenv("SCHEDULER_MONGOD", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    machine(monkeypatch, "6.8.0-45-generic", "2.39")
    prefixes = []

    async def install(series, prefix, downloads):
        prefixes.append(prefix)
        program(prefix / "bin/mongod", f"{series}.0")

    monkeypatch.setattr(binary, "install_mongodb", install)
    return prefixes


@pytest.mark.parametrize("version", ["7.0.0", "8.2.1", "10.0.0"])
def test_a_recent_mongod_on_the_path_is_used(tmp_path, version):
    on_path = program(tmp_path / "bin/mongod", version)
    assert find_mongod() == on_path


def test_an_old_mongod_on_the_path_is_passed_over(tmp_path, installs):
    program(tmp_path / "bin/mongod", "6.0.19")
    assert find_mongod() == installs[0] / "bin/mongod"


@pytest.mark.parametrize(
    ("kernel", "glibc", "series"),
    [
        ("6.18.9-arch1-1", "2.31", "8.0"),
        ("6.2.0", "2.31", "8.0"),
        ("6.19.0-rc1", "2.31", "7.0"),
        ("7.0.0-14-generic", "2.34", "7.0"),
        ("7.0.0-14-generic", "", "7.0"),
        ("7.0.13-14-generic", "2.35", "7.0"),
        ("7.0.14", "2.35", "8.0"),
        ("7.1.0", "2.34", "7.0"),
    ],
)
def test_new_data_gets_a_release_that_the_kernel_can_run(
    tmp_path, monkeypatch, kernel, glibc, series
):
    machine(monkeypatch, kernel, glibc)
    assert find_mongod(tmp_path / "new").parents[1].name == f"mongodb-{series}"


@pytest.mark.parametrize("kernel", ["6.8.0", "6.19.0"])
@pytest.mark.parametrize(("engine", "series"), [("11.2.0", "7.0"), ("11.3.0", "8.0")])
def test_existing_data_keeps_its_release(tmp_path, monkeypatch, kernel, engine, series):
    machine(monkeypatch, kernel, "2.31")
    assert find_mongod(data(tmp_path, engine)).parents[1].name == f"mongodb-{series}"


def test_a_mongod_on_the_path_that_cannot_open_the_data_is_passed_over(tmp_path):
    program(tmp_path / "bin/mongod", "7.0.0")
    assert find_mongod(data(tmp_path, "11.3.0")).parents[1].name == "mongodb-8.0"


def test_a_mongod_on_the_path_that_the_kernel_cannot_run_is_passed_over(tmp_path, monkeypatch):
    machine(monkeypatch, "6.19.0", "2.31")
    program(tmp_path / "bin/mongod", "8.0.20")
    assert find_mongod().parents[1].name == "mongodb-7.0"


def test_data_that_the_kernel_cannot_run_is_explained(tmp_path, monkeypatch):
    machine(monkeypatch, "6.19.0", "2.31")
    with pytest.raises(LocalMongoError, match=f"move or delete {tmp_path}"):
        Mongod(data(tmp_path, "11.3.0")).start()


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
    async def break_off(series, prefix, downloads):
        program(prefix / "bin/mongod", "8.0.0")
        (prefix / "half").touch()
        raise LocalMongoError

    with monkeypatch.context() as patch:
        patch.setattr(binary, "install_mongodb", break_off)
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
