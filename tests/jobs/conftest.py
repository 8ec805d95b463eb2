"""Fixtures that give each test a freshly imported `jobs` package and a database of its own."""

import importlib
import os
import pkgutil
import socket
import sys
from email import message_from_bytes, policy
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

ROOT = Path(__file__).parents[2]


@pytest.fixture
def shop(replica_set, db, monkeypatch, tmp_path):
    """The database that the environment points the examples at. Nothing else is configured."""
    for name in list(os.environ):
        if name.startswith("JOBS_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("SCHEDULER_MONGO_URL", replica_set.url)
    monkeypatch.setenv("SCHEDULER_DATABASE", db.name)
    return db


def forget_examples():
    for name in [name for name in sys.modules if name.partition(".")[0] == "jobs"]:
        del sys.modules[name]


@pytest.fixture
async def load_examples(shop, monkeypatch):
    """Imports the package as a worker does, with the given JOBS_* settings."""
    packages = []

    def load(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"JOBS_{name.upper()}", str(value))
        forget_examples()
        package = importlib.import_module("jobs")
        for module in pkgutil.iter_modules(package.__path__, "jobs."):
            importlib.import_module(module.name)
        packages.append(package)
        return package

    yield load
    for package in packages:
        package.resources.database().client.close()
        await package.app.close()
    forget_examples()


@pytest.fixture
def inbox(shop, monkeypatch):
    """The mails that reach a local SMTP server, which the examples are set to use."""
    mails = []

    async def receive(server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mails.append(SimpleNamespace(to=envelope.rcpt_tos, mail=mail))
        return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(SimpleNamespace(handle_DATA=receive), "127.0.0.1", port, ready_timeout=30)
    server.start()
    monkeypatch.setenv("JOBS_SMTP_HOST", "127.0.0.1")
    monkeypatch.setenv("JOBS_SMTP_PORT", str(port))
    monkeypatch.setenv("JOBS_SMTP_STARTTLS", "false")
    yield mails
    server.stop()
