"""The settings: their defaults, their allowed values, and the errors for wrong ones."""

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


def parse_keep(value: Any, *, allow_zero: bool = False) -> timedelta | None:
    """Read how long an ended job stays. None stands for "forever"."""
    if value is None or (isinstance(value, str) and value.strip().lower() == "forever"):
        return None
    try:
        return parse_duration(value) if allow_zero else _duration(value)
    except InvalidSchedule as error:
        raise InvalidSchedule(f'{error} To never delete jobs, type "forever".') from None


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


def _size(value: Any) -> int:
    """Read a number of bytes. As in Kubernetes, "M" and "MB" are 10^6, "Mi" and "MiB" are 2^20."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i)?)?b?", str(value).strip().lower())
    if not found:
        raise ValueError(f'Type a size, such as "512MB" or "1.5 GiB", not {value!r:.80}.')
    unit: int = (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    if (size := int(float(found[1]) * unit)) < 10_000_000:
        raise ValueError(f'No process fits in {size:,} bytes. Type a size such as "512MB".')
    return size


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


def _worker_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.:@-]{0,99}", name):
        raise ValueError(
            'Type 1 to 100 letters, digits or any of _ . : @ -, such as "billing-eu". '
            "Begin with a letter or a digit."
        )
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
    """The settings of an app, which `app.settings` holds.

    The first source that has a setting wins: a keyword of `Scheduler`, a `SCHEDULER_*` variable in
    the environment or in `.env`, a secret file, and `config/scheduler.toml`. A duration is a number
    of seconds, a `timedelta`, or text such as "90s".
    """

    model_config = SettingsConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        str_strip_whitespace=True,
    )

    mongo_url: Annotated[SecretStr, AfterValidator(check_mongo_url)] = SecretStr(
        "mongodb://127.0.0.1:27017"
    )
    """Where MongoDB is: a `mongodb://` or `mongodb+srv://` URL. `w=0` is refused."""
    database: Annotated[str, AfterValidator(_visible), AfterValidator(_database)] | None = None
    """The database. Unset, it is the one in the URL, or else "scheduler"."""
    collection: Annotated[str, AfterValidator(_visible), AfterValidator(_collection)] = "jobs"
    """The collection of jobs. Helper collections are named after it."""
    operation_timeout: _Duration = timedelta(seconds=10)
    """How long a call waits for MongoDB before it raises `Unavailable`."""

    process_every: _Duration = timedelta(seconds=1)
    """The time between polls for due jobs. On a replica set, a new job usually starts sooner."""
    max_concurrency: _Count = 100
    """How many jobs one worker runs at once, of all names together."""
    default_concurrency: _Count = 10
    """The `concurrency` of a definition that has none."""
    default_lock_limit: _Count | None = None
    """The `lock_limit` of a definition that has neither that option nor `batch_lock`."""
    lock_lifetime: Annotated[timedelta, BeforeValidator(_lock_lifetime)] = timedelta(seconds=60)
    """How long after a worker's death its jobs run elsewhere. At least half a second.

    A live worker renews its locks, so this does not limit how long a job may run.
    """
    shutdown_timeout: Annotated[timedelta, BeforeValidator(parse_duration)] = timedelta(seconds=25)
    """How long a stopping worker waits for running jobs before it interrupts them. May be 0."""
    max_memory: Annotated[int, BeforeValidator(_size)] | None = None
    """The resident memory, such as "512MB", above which a worker process or child is replaced."""
    max_jobs_per_process: _Count | None = None
    """How many jobs a worker process or a child runs before it is replaced."""
    keep: Annotated[timedelta | None, BeforeValidator(parse_keep)] = timedelta(days=7)
    """How long a succeeded or cancelled job stays, or "forever". Failed jobs always stay."""
    keep_runs: Annotated[timedelta | None, BeforeValidator(parse_keep)] = timedelta(days=90)
    """How long a schedule's run stays in `app.runs`, or "forever". The latest 1,000 are kept."""
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The IANA zone in which cron lines and phrases such as "tomorrow at 9am" are read."""
    secret_keys: Annotated[tuple[SecretStr, ...], BeforeValidator(_secret_keys)] = ()
    """The keys for `SecretStr` and `SecretBytes` values. The first encrypts, and all decrypt."""

    app: Annotated[str, Field(min_length=1)] = "jobs:app"
    """The `Scheduler` that the commands use, as `module:attribute`."""
    names: _Names = ()
    """The job names that a worker runs, or patterns such as "send-*". Empty means all."""
    exclude: _Names = ()
    """The job names or patterns that a worker leaves to others."""
    worker_name: Annotated[str, AfterValidator(_worker_name)] | None = None
    """What a worker's id begins with. Unset, it is the name of the machine."""
    dashboard_token: SecretStr | None = None
    """The secret that the dashboard and the HTTP API ask for, of 16 characters or more."""

    log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"],
        BeforeValidator(lambda level: str(level).strip().upper()),
    ] = "INFO"
    """The lowest level that a worker logs."""
    log_format: Annotated[
        Literal["auto", "text", "json", "none"],
        BeforeValidator(lambda name: str(name).strip().lower()),
    ] = "auto"
    """"auto" is text on a terminal and JSON elsewhere. "none" leaves logging as it is."""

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
        """Use our own sources, because those of pydantic-settings skip unreadable lines."""
        entries = read_sources(sources["init_settings"].init_kwargs, cls.model_fields.keys())
        return (InitSettingsSource(cls, {name: entry.value for name, entry in entries.items()}),)


def load_settings(**overrides: Any) -> Settings:
    """Read the settings from keywords, variables, `.env`, secret files and the TOML file.

    Raises:
        InvalidSettings: A setting is unknown or wrong. The message says where it was set.
    """
    try:
        return Settings(**overrides)
    except ValidationError as error:
        faults = error.errors(include_input=False)
    # Raised outside the `except` block, so that pydantic's error, which holds the values, is not
    # chained.
    entries = read_sources(overrides, Settings.model_fields.keys())
    explained = (_explain(fault, entries[str(fault["loc"][0])]) for fault in faults)
    raise InvalidSettings(redact("\n".join(explained)))


def read_variable(name: str) -> str | None:
    """Read a SCHEDULER_* variable that is not a setting, from the environment or `.env`."""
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
