"""Reads every source of settings, and lets the strongest win."""

import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from scheduler.errors import InvalidSettings
from scheduler.model.redact import redact
from scheduler.settings.entries import PREFIX, Entry, by_name, read_text, text_entry
from scheduler.settings.env_file import ENV_FILE, read_env_file

_TOML_FILE = Path("config/scheduler.toml")
FILES = (_TOML_FILE, ENV_FILE)
_CONTAINER_SECRETS = Path("/run/secrets")
# The SCHEDULER_* variables that are not settings.
_OTHER_VARIABLES = ("secrets_dir", "mongod", "test_mongo_url")


def read_sources(keywords: Mapping[str, Any], known: Collection[str]) -> dict[str, Entry]:
    """The entry that wins for each name. Unknown keywords and TOML keys are among them."""
    variables = read_variables(known)
    secrets = _secrets_dir(variables.get("secrets_dir"))
    return {
        **by_name(_read_toml()),
        **by_name(_read_secrets(secrets, known) if secrets else ()),
        **{name: entry for name, entry in variables.items() if name in known},
        **by_name(Entry(name, value, "a keyword argument") for name, value in keywords.items()),
    }


def read_variables(settings: Collection[str]) -> dict[str, Entry]:
    """The SCHEDULER_* variables of the environment, and else of `.env`."""
    known = [*settings, *_OTHER_VARIABLES]
    # Unknown names are no fault here: Kubernetes sets SCHEDULER_PORT for a service of that name.
    names = {PREFIX + name for name in known}
    return read_env_file(known) | by_name(
        text_entry(variable, value, f"{variable} in the environment")
        for variable in os.environ
        if variable.lower() in names and (value := os.environ[variable])
    )


def _secrets_dir(named: Entry | None) -> Path | None:
    if named is None:
        return _CONTAINER_SECRETS if os.access(_CONTAINER_SECRETS, os.R_OK | os.X_OK) else None
    if not (os.path.isdir(named.value) and os.access(named.value, os.R_OK | os.X_OK)):
        raise InvalidSettings(
            f"{named.place} names {redact(named.value)!r}, which is not a directory that can be "
            "read. Name the directory that holds files such as scheduler_mongo_url, or unset it."
        )
    return Path(named.value)


def _read_secrets(directory: Path, known: Collection[str]) -> Iterator[Entry]:
    paths = sorted(directory.iterdir())
    present = {path.name.lower() for path in paths}
    for path in paths:
        stem = path.stem.lower().replace("-", "_")
        if not stem.startswith(PREFIX):
            continue
        if path.name.lower().removeprefix(PREFIX) in known:
            yield text_entry(path.name, read_text(path).strip(), str(path))
            continue
        # The application's own secrets may have the prefix too, so only a near miss is refused.
        closest = get_close_matches(stem.removeprefix(PREFIX), known, n=1, cutoff=0.85)
        if closest and PREFIX + closest[0] not in present:
            raise InvalidSettings(
                f"Unknown secret file {path}. Did you mean {PREFIX + closest[0]!r}?"
            )


def _read_toml() -> list[Entry]:
    text = read_text(_TOML_FILE) if _TOML_FILE.is_file() else ""
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        fault = str(error)
    else:
        return [Entry(key, value, _place_in_toml(key, text)) for key, value in values.items()]
    # Raised out here so that the parser's error, which holds the text, is not chained.
    raise InvalidSettings(
        f"Cannot read {_TOML_FILE}: {fault}. Text that was pasted may hold no-break spaces or "
        'curly quotes. Write each setting once, with text in quotes: keep = "7 days"'
    )


def _place_in_toml(key: str, text: str) -> str:
    for number, line in enumerate(text.split("\n"), start=1):
        if re.match(rf"""[\s\["']*{re.escape(key)}["']?\s*[=.\]]""", line):
            return f"{_TOML_FILE}, line {number}"
    return str(_TOML_FILE)
