"""The settings: what each may be, where they come from, and what a wrong one is told."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from datetime import timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote_plus

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    DotEnvSettingsSource,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SecretsSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from scheduler.errors import InvalidSchedule, InvalidSettings
from scheduler.mongo_url import check_mongo_url
from scheduler.redact import redact
from scheduler.when import parse_duration, parse_zone

_TOML_FILE = Path("config/scheduler.toml")
_ENV_FILE = Path(".env")
FILES = (_TOML_FILE, _ENV_FILE)
_CONTAINER_SECRETS = Path("/run/secrets")


def parse_keep(value: Any) -> timedelta | None:
    """Read how long an ended job stays. None stands for "forever"."""
    if value is None or (isinstance(value, str) and value.strip().lower() == "forever"):
        return None
    try:
        return _duration(value)
    except InvalidSchedule as error:
        raise InvalidSchedule(f'{error} To keep jobs for good, type "forever".') from None


def _duration(value: Any) -> timedelta:
    duration = parse_duration(value)
    if duration <= timedelta(0):
        raise InvalidSchedule('It must be longer than zero, such as "30 seconds".')
    return duration


def _lock_lifetime(value: Any) -> timedelta:
    lifetime = parse_duration(value)
    if lifetime < timedelta(seconds=0.5):
        raise ValueError('It must be at least half a second, such as "60 seconds".')
    return lifetime


def _count(value: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", str(value).strip()) or not 1 <= int(value) <= 1_000_000:
        raise ValueError(f"Type a whole number from 1 to 1000000, not {value!r}.")
    return int(value)


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) and value.lstrip().startswith('["'):
        raise ValueError("Type the names with commas between them and no brackets: send-*,backup")
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
        raise ValueError('Type job names or patterns, such as "send-*,backup".')
    return tuple(name.strip() for name in names if name.strip())


def _secret_keys(value: Any) -> list[str]:
    text = value.get_secret_value() if isinstance(value, SecretStr) else value
    given = re.split(r"[,\s]+", text.strip()) if isinstance(text, str) else text
    if not isinstance(given, list | tuple):
        raise ValueError("Type the keys with commas between them, the newest first.")
    keys = [key.get_secret_value() if isinstance(key, SecretStr) else key for key in given if key]
    if not all(isinstance(key, str) and re.fullmatch(r"[\w+/=-]{32,}", key) for key in keys):
        raise ValueError(
            "A key is at least 32 random letters, digits or any of + / = - _, with commas between "
            "keys and no brackets or quotes. Make one with: openssl rand -base64 32"
        )
    return keys


def _zone(name: str) -> str:
    return str(parse_zone(name))


def _database(name: str) -> str:
    if not 0 < len(name.encode()) < 64 or re.search(r'[/\\. "$\0]', name):
        raise ValueError('A database name has 1 to 63 bytes, and no space or any of / \\ . " $')
    return name


def _collection(name: str) -> str:
    # Well under the server's limit, because helper collections add to the name.
    if not 0 < len(name.encode()) <= 120 or re.search(r"[$\0]|^system\.|^\.|\.\.|\.$", name):
        raise ValueError(
            'A collection name has 1 to 120 bytes, no "$", no "system." at its start '
            'and dots only between words, such as "jobs".'
        )
    return name


_Duration = Annotated[timedelta, BeforeValidator(_duration)]
_Count = Annotated[int, BeforeValidator(_count)]
_Names = Annotated[tuple[str, ...], BeforeValidator(_names)]


class Settings(BaseSettings):
    """Every setting. Make one with `load_settings`, which explains what is wrong."""

    model_config = SettingsConfigDict(
        env_prefix="SCHEDULER_",
        env_ignore_empty=True,
        env_file_encoding="utf-8-sig",
        dotenv_filtering="only_existing",
        enable_decoding=False,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
    )

    mongo_url: Annotated[SecretStr, AfterValidator(check_mongo_url)] = SecretStr(
        "mongodb://127.0.0.1:27017"
    )
    database: Annotated[str, AfterValidator(_database)] | None = None
    collection: Annotated[str, AfterValidator(_collection)] = "jobs"
    operation_timeout: _Duration = timedelta(seconds=10)

    process_every: _Duration = timedelta(seconds=1)
    max_concurrency: _Count = 100
    default_concurrency: _Count = 10
    default_lock_limit: _Count | None = None
    lock_lifetime: Annotated[timedelta, BeforeValidator(_lock_lifetime)] = timedelta(seconds=60)
    shutdown_timeout: Annotated[timedelta, BeforeValidator(parse_duration)] = timedelta(seconds=25)
    keep: Annotated[timedelta | None, BeforeValidator(parse_keep)] = timedelta(days=7)
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    secret_keys: Annotated[tuple[SecretStr, ...], BeforeValidator(_secret_keys)] = ()

    app: Annotated[str, Field(min_length=1)] = "jobs:app"
    names: _Names = ()
    exclude: _Names = ()
    dashboard_token: SecretStr | None = None

    log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"],
        BeforeValidator(lambda level: str(level).strip().upper()),
    ] = "INFO"
    log_format: Annotated[
        Literal["auto", "text", "json"], BeforeValidator(lambda name: str(name).strip().lower())
    ] = "auto"

    @property
    def database_name(self) -> str:
        """The `database` setting, else the URL's database, else "scheduler"."""
        address = self.mongo_url.get_secret_value().partition("://")[2].partition("?")[0]
        in_url = unquote_plus(address.partition("/")[2]).partition(".")[0]
        return self.database or in_url or "scheduler"

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, *(InitSettingsSource(cls, values) for values in _sources().values())


def load_settings(**overrides: Any) -> Settings:
    """Read the settings from keywords, variables, `.env`, secret files and the TOML file."""
    try:
        return Settings(**overrides)
    except ValidationError as error:
        faults = error.errors(include_input=False)
    # Raised out here so that pydantic's error, which holds the values, is not chained.
    sources = {"a keyword argument": overrides, **_sources()}
    raise InvalidSettings(redact("\n".join(_explain(fault, sources) for fault in faults)))


def _sources() -> dict[str, dict[str, Any]]:
    """What each source says, the strongest first."""
    secrets = _secrets_dir()
    readers: dict[str, Callable[[], dict[str, Any]]] = {
        "the environment": EnvSettingsSource(Settings),
        ".env": lambda: DotEnvSettingsSource(Settings, env_file=_ENV_FILE)(),
        f"the secrets in {secrets}": lambda: _read_secrets(secrets),
        str(_TOML_FILE): _read_toml,
    }
    return {source: _read(source, reader) for source, reader in readers.items()}


def _secrets_dir() -> Path | None:
    if named := os.environ.get("SCHEDULER_SECRETS_DIR"):
        if not os.path.isdir(named):
            raise InvalidSettings(
                f"SCHEDULER_SECRETS_DIR names {redact(named)!r}, which is not a directory. "
                "Name the directory that holds files such as scheduler_mongo_url, or unset it."
            )
        return Path(named)
    return _CONTAINER_SECRETS if os.access(_CONTAINER_SECRETS, os.R_OK | os.X_OK) else None


def _read_secrets(directory: Path | None) -> dict[str, Any]:
    values = SecretsSettingsSource(Settings, secrets_dir=directory)()
    return {name: value.removeprefix("\ufeff") for name, value in values.items()}


def _read_toml() -> dict[str, Any]:
    return tomllib.loads(_TOML_FILE.read_text("utf-8-sig")) if _TOML_FILE.is_file() else {}


def _read(source: str, reader: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return reader()
    except (OSError, UnicodeError, SettingsError, tomllib.TOMLDecodeError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, UnicodeError):
            fault = "it is not UTF-8 text. Save it as UTF-8."
        elif isinstance(error, tomllib.TOMLDecodeError):
            fault = (
                f"{error}. Text that was pasted may hold no-break spaces or curly quotes. "
                'Write each setting once, with text in quotes: keep = "7 days"'
            )
        else:
            fault = str(cause)
    raise InvalidSettings(f"Cannot read {source}: {fault}")


def _explain(fault: Mapping[str, Any], sources: dict[str, dict[str, Any]]) -> str:
    name = str(fault["loc"][0])
    source, value = next(
        (source, value)
        for source, values in sources.items()
        for key, value in values.items()
        if key.lower() == name.lower()
    )
    if fault["type"] == "extra_forbidden":
        known = list(Settings.model_fields)
        closest = get_close_matches(name.lower().removeprefix("scheduler_"), known, n=1)
        fix = f"Did you mean {closest[0]!r}?" if closest else f"Use one of: {', '.join(known)}."
        return f"Unknown setting {name!r} in {source}. {fix}"
    fix = fault["msg"].removeprefix("Value error, ")
    if name != "mongo_url" and "://" in str(value):
        # A message that quotes only the start of a URL would get past the masking.
        fix = "It takes no URL. MongoDB's goes in mongo_url."
    if source in ("the environment", ".env"):
        source = f"SCHEDULER_{name.upper()} in {source}"
    return f"Wrong setting {name} (from {source}): {fix}"
