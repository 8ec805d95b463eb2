import re
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_settings_file_is_the_repositorys(command, tmp_path):
    command("init")
    assert (tmp_path / "config/scheduler.toml").read_text() == (
        ROOT / "config/scheduler.toml"
    ).read_text(), (
        "run: cp config/scheduler.toml scheduler/cli/templates/config/scheduler.toml.tmpl"
    )


def test_the_container_files_are_the_repositorys_but_for_its_example_jobs(command, tmp_path):
    command("init")
    ours, theirs = ((folder / "Dockerfile").read_text() for folder in (ROOT, tmp_path))
    assert ours.partition("\nRUN useradd")[0] == theirs.partition("\nRUN useradd")[0]
    assert ours[ours.index("COPY config") :] == theirs[theirs.index("COPY config") :]
    ours, theirs = (
        [
            line
            for line in (folder / "docker-compose.yml").read_text().splitlines()
            if "#" not in line
        ]
        for folder in (ROOT, tmp_path)
    )
    assert [line for line in ours if "exports" not in line] == theirs


def test_nothing_is_overwritten(command, tmp_path):
    command("init")
    (tmp_path / "Dockerfile").write_text("mine")
    before = contents(tmp_path)
    assert command("init --json").json["written"] == []
    assert contents(tmp_path) == before


def test_a_jobs_module_is_not_hidden_by_a_new_package(command, tmp_path):
    (tmp_path / "jobs.py").touch()
    assert "Dockerfile" in command("init --json").json["written"]
    assert not (tmp_path / "jobs").exists()


def test_a_folder_that_cannot_be_written_is_one_error(command, tmp_path):
    (tmp_path / "config").touch()
    assert command("init").err.startswith("Error: Cannot write config/scheduler.toml")


def test_the_image_and_the_services_find_what_they_need(command, tmp_path):
    command("init new")
    project = tmp_path / "new"
    copied = re.findall(r"^COPY (\S+)", (project / "Dockerfile").read_text(), re.M)
    assert [name for name in copied if not (project / name).exists()] == []
    services = yaml.safe_load((project / "docker-compose.yml").read_text())["services"]
    assert set(services) == {"mongo", "worker", "dashboard"}
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert [port.partition(":")[0] for port in ports] == ["127.0.0.1"] * 2


def test_the_packed_wheel_installs_and_can_start_a_project_itself(command, tmp_path):
    command("init")
    (wheel,) = tmp_path.glob("vendor/*.whl")
    site = tmp_path / "site"
    install = ["pip", "install", "--offline", "--no-deps", "-p", sys.executable, "--target", site]
    subprocess.run([sys.executable, "-m", "uv", "--no-cache", *install, wheel], check=True)
    assert (site / "bin/scheduler").exists()
    subprocess.run([sys.executable, "-m", "scheduler", "init", "again"], cwd=site, check=True)
    assert (site / "again/jobs/hello.py").read_text() == (tmp_path / "jobs/hello.py").read_text()
