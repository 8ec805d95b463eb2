import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["config/scheduler.toml", "config/compose.env"])
def test_the_settings_files_are_the_repositorys(command, tmp_path, name):
    command("init")
    assert (tmp_path / name).read_text() == (ROOT / name).read_text(), (
        f"run: cp {name} scheduler/cli/templates/{name}.tmpl"
    )


def test_the_image_has_the_extras_that_the_repositorys_has(command, tmp_path):
    command("init")
    [extras] = re.findall(r"\.whl\)\[(.+)\]", (tmp_path / "Dockerfile").read_text())
    assert extras.split(",") == re.findall(r"--extra (\w+)", (ROOT / "Makefile").read_text())


@pytest.mark.parametrize("service", ["worker", "dashboard"])
def test_a_service_takes_its_url_from_dotenv_before_the_bundled_one(command, tmp_path, service):
    command("init")
    text = (tmp_path / "docker-compose.yml").read_text()
    files = yaml.safe_load(text)["services"][service]["env_file"]
    assert files == ["config/compose.env", {"path": ".env", "required": False}]
    assert "\nSCHEDULER_MONGO_URL=mongodb://mongo:" in (tmp_path / files[0]).read_text()
    # Under `environment` it would win over both files, or come from the shell.
    assert "SCHEDULER_MONGO_URL" not in text


def test_the_container_files_are_the_repositorys_but_for_its_example_jobs(command, tmp_path):
    command("init")
    ours, theirs = ((folder / "Dockerfile").read_text() for folder in (ROOT, tmp_path))
    assert ours.partition("\nRUN useradd")[0] == theirs.partition("\nRUN useradd")[0]
    assert ours[ours.index("COPY config") :] == theirs[theirs.index("COPY config") :]
    ours, theirs = (
        [
            line
            for line in (folder / "docker-compose.yml").read_text().splitlines()
            if "#" not in line and line != "    environment:"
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
    assert command("init").err.startswith("Error: Cannot write config/")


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
