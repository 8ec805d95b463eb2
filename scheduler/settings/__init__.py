"""The settings: what each may be, and what a wrong one is told."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal
from urllib.parse import unquote_plus

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
)
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from scheduler.errors import InvalidSchedule, InvalidSettings
from scheduler.model.redact import redact
from scheduler.settings.mongo_url import check_mongo_url
from scheduler.settings.sources import Entry, read_sources, read_variables, suggest
from scheduler.when import parse_duration, parse_zone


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
    if isinstance(value, str) and value.lstrip().startswith(('["', "['")):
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


def _visible(name: str) -> str:
    if not name.isprintable():
        raise ValueError("It holds a line break or an invisible character. Type the name again.")
    return name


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
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
    )

    mongo_url: Annotated[SecretStr, AfterValidator(check_mongo_url)] = SecretStr(
        "mongodb://127.0.0.1:27017"
    )
    database: Annotated[str, AfterValidator(_visible), AfterValidator(_database)] | None = None
    collection: Annotated[str, AfterValidator(_visible), AfterValidator(_collection)] = "jobs"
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
        Literal["auto", "text", "json", "none"],
        BeforeValidator(lambda name: str(name).strip().lower()),
    ] = "auto"

    @property
    def database_name(self) -> str:
        """The `database` setting, else the URL's database, else "scheduler"."""
        address = self.mongo_url.get_secret_value().partition("://")[2].partition("?")[0]
        in_url = unquote_plus(address.partition("/")[2]).partition(".")[0]
        return self.database or in_url or "scheduler"

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """The library's own sources skip a line that they cannot read, so ours replace them."""
        entries = read_sources(sources["init_settings"].init_kwargs, cls.model_fields.keys())
        return (InitSettingsSource(cls, {name: entry.value for name, entry in entries.items()}),)


def load_settings(**overrides: Any) -> Settings:
    """Read the settings from keywords, variables, `.env`, secret files and the TOML file."""
    try:
        return Settings(**overrides)
    except ValidationError as error:
        faults = error.errors(include_input=False)
    # Raised out here so that pydantic's error, which holds the values, is not chained.
    entries = read_sources(overrides, Settings.model_fields.keys())
    explained = (_explain(fault, entries[str(fault["loc"][0])]) for fault in faults)
    raise InvalidSettings(redact("\n".join(explained)))


def read_variable(name: str) -> str | None:
    """A SCHEDULER_* variable that is no setting, from the environment or else from `.env`."""
    entry = read_variables(Settings.model_fields.keys()).get(name)
    return entry.value if entry else None


def _explain(fault: Mapping[str, Any], entry: Entry) -> str:
    name = entry.name.lower()
    if fault["type"] == "extra_forbidden":
        fix = suggest(name, Settings.model_fields.keys())
        return f"Unknown setting {entry.name!r} in {entry.place}. {fix}"
    fix = fault["msg"].removeprefix("Value error, ")
    if name != "mongo_url" and "://" in str(entry.value):
        # A message that quotes only the start of a URL would get past the masking.
        fix = "It takes no URL. MongoDB's goes in mongo_url."
    return f"Wrong setting {name} (from {entry.place}): {fix}"
