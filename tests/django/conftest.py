"""Small Django projects that the tests write, and run in processes of their own."""

import os
import textwrap

import pytest

from tests.support.postgres import installed_programs, postgres
from tests.support.processes import Deployment, exit_code

MANAGE = """
import os, sys
from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
execute_from_command_line(sys.argv)
"""
SETTINGS = """
SECRET_KEY = "only for tests"
USE_TZ = True
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["scheduler.django", "shop"]
DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}}}
SCHEDULER = {{"MONGO_URL": {url!r}, "DATABASE": {database!r}}}
"""


class Project(Deployment):
    """It has one app, `shop`. The scheduler's settings are only in Django's."""

    def __init__(self, folder, url, database):
        super().__init__(folder, url, database)
        self.settings = {}
        self.write("manage.py", MANAGE)
        self.write("settings.py", SETTINGS.format(url=url, database=database))
        self.write("shop/__init__.py", "")

    def write(self, path, source):
        """Add to a file, such as more settings to `settings.py`."""
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / path).open("a") as file:
            file.write(textwrap.dedent(source))

    def manage(self, *args):
        return self.python("manage.py", *args)

    async def run(self, *args):
        """The output of a command of `manage.py`, which must succeed."""
        process = self.manage(*args)
        assert await exit_code(process) == 0, process.output()
        return process.output()

    async def shell(self, source):
        return await self.run("shell", "--no-imports", "-c", textwrap.dedent(source))


@pytest.fixture
def project(tmp_path, replica_set, db):
    made = Project(tmp_path, replica_set.url, db.name)
    yield made
    made.close()


@pytest.fixture(scope="session")
def postgresql():
    if not (programs := installed_programs()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed.")
    with postgres(programs) as server:
        yield server
