"""What the examples share: their own settings, and the database."""

import os
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict
from pymongo import MongoClient
from pymongo.database import Database

from jobs import app
from scheduler.when import parse_duration


class JobSettings(BaseSettings):
    """Read from JOBS_* variables, in the environment or in .env."""

    model_config = SettingsConfigDict(
        env_prefix="JOBS_",
        env_ignore_empty=True,
        env_file=".env",
        env_file_encoding="utf-8-sig",
        dotenv_filtering="match_prefix",
        hide_input_in_errors=True,
    )

    smtp_host: str | None = None
    smtp_port: int = 587
    smtp_starttls: bool = True
    smtp_user: str | None = None
    smtp_password: SecretStr = SecretStr("")
    mail_from: str = "hello@example.com"
    remind_after: Annotated[timedelta, BeforeValidator(parse_duration)] = timedelta(days=3)
    export_dir: Path | None = None
    export_collection: str = "example_invoices"


settings = JobSettings()


def database() -> Database[dict[str, Any]]:
    """The scheduler's database, where the examples keep their `example_*` collections."""
    client = _client(app.settings.mongo_url.get_secret_value(), os.getpid())
    return client[app.settings.database_name]


@cache
def _client(url: str, pid: int) -> MongoClient[dict[str, Any]]:
    """One pool for all runs and threads. No client survives a fork, hence the `pid`."""
    return MongoClient(url, tz_aware=True, w="majority", journal=True)
