"""Reads settings from keywords, the environment, `.env`, secret files and the TOML file.

A line that is meant as a setting and cannot be read is an error. Skipping it could, for example,
send jobs to the wrong database.
"""

import io
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from scheduler.errors import InvalidSettings
from scheduler.model.redact import redact

PREFIX = "scheduler_"

ENV_FILE = Path(".env")

_TOML_FILE = Path("config/scheduler.toml")
FILES = (_TOML_FILE, ENV_FILE)
_CONTAINER_SECRETS = Path("/run/secrets")
# The SCHEDULER_* variables that are not settings.
_OTHER_VARIABLES = ("secrets_dir", "mongod", "test_mongo_url")

# Our prefix at the start of a word, before any "=" or comment. MY_SCHEDULER_URL is not ours.
_MEANT_FOR_US = re.compile(r"[^=#\n]*?(?<!\w)scheduler[-_.]", re.IGNORECASE)
_VARIABLE = re.compile(rf"{PREFIX}\w+", re.IGNORECASE)
_REFERENCE_WITHOUT_DEFAULT = re.compile(r"\$\{(\w+)\}")

_CURLY = "[\u2018-\u201f\xab\xbb]"
_QUOTED = re.compile(rf"""{_CURLY}.*|.*{_CURLY}|["'`].*["'`]""", re.DOTALL)
# UTF-16 with no byte order mark, as PowerShell appends it, is valid UTF-8 that is full of zeros.
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Entry:
    """One setting as one source gives it, before validation."""

    name: str
    """As it was written, but without a variable's prefix."""
    value: Any = field(repr=False)
    place: str
    """Where it was written, for an error."""


def read_sources(keywords: Mapping[str, Any], known: Collection[str]) -> dict[str, Entry]:
    """The entry that wins for each name, including unknown keywords and TOML keys."""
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
    # Ignore unknown names here: Kubernetes sets SCHEDULER_PORT for a service of that name.
    names = {PREFIX + name for name in known}
    return read_env_file(known) | by_name(
        text_entry(variable, value, f"{variable} in the environment")
        for variable in os.environ
        if variable.lower() in names and (value := os.environ[variable])
    )


def text_entry(variable: str, text: str, place: str) -> Entry:
    """The entry for a variable or a secret file, whose text is the value and nothing else."""
    if _QUOTED.fullmatch(text.strip()):
        raise InvalidSettings(
            f"Cannot read {place}: its quotes would become part of the value. Remove them."
        )
    if text.lower().startswith(f"{variable.lower()}="):
        raise InvalidSettings(f"Cannot read {place}: the value starts with its name. Remove that.")
    return Entry(variable[len(PREFIX) :], text, place)


def by_name(entries: Iterable[Entry]) -> dict[str, Entry]:
    """One source's entries. A setting may be repeated only with the same value."""
    found: dict[str, Entry] = {}
    for entry in entries:
        first = found.setdefault(entry.name.lower(), entry)
        if first is not entry and first.value != entry.value:
            raise InvalidSettings(
                f"The setting {entry.name.lower()} has two values: from {first.place}, "
                f"and from {entry.place}. Remove one."
            )
    return found


def suggest(name: str, known: Collection[str], *, as_variable: bool = False) -> str:
    """What to type in place of an unknown name."""
    closest = get_close_matches(name.lower().removeprefix(PREFIX), known, n=1)
    names = [(PREFIX + one).upper() if as_variable else one for one in closest or known]
    return f"Did you mean {names[0]!r}?" if closest else f"Use one of: {', '.join(names)}."


def read_text(path: Path) -> str:
    """A file's text without byte order marks. Concatenated files also have them in the middle."""
    try:
        text = path.read_text("utf-8", "surrogateescape").replace("\ufeff", "")
    except OSError as error:
        raise InvalidSettings(f"Cannot read {path}: {error.strerror}.") from None
    if wrong := _NOT_UTF8.search(text):
        line = text.count("\n", 0, wrong.start()) + 1
        raise InvalidSettings(
            f"Cannot read {path}, line {line}: it is not UTF-8 text. Save it as UTF-8. "
            "Windows PowerShell writes UTF-16 with > and >>."
        )
    return text


def read_env_file(known: Collection[str]) -> dict[str, Entry]:
    """The entries of `.env`, by name. An empty value counts as unset."""
    # Not `is_file`, as a password manager may make it a pipe. A folder is a virtual environment.
    if not ENV_FILE.exists() or ENV_FILE.is_dir():
        return {}
    entries = by_name(_entries(read_text(ENV_FILE), known))
    return {name: entry for name, entry in entries.items() if entry.value}


def _entries(text: str, known: Collection[str]) -> Iterator[Entry]:
    assignment = re.compile(rf"{PREFIX}(?:{'|'.join(known)}) *=", re.IGNORECASE)
    above: list[Binding] = []
    for binding in parse_stream(io.StringIO(text)):
        # The parser counts the blank lines above a statement as part of it.
        written, line = binding.original
        statement = written.lstrip()
        line += written.removesuffix(statement).count("\n")
        place = f"{ENV_FILE}, line {line}"
        ours = _MEANT_FOR_US.match(statement)
        if ours and not _is_well_formed(binding):
            raise InvalidSettings(
                f"Cannot read {place}. Write it as SCHEDULER_NAME=value, with nothing around "
                'that, and with straight quotes in pairs or none. A comment starts with "#".'
            )
        if hidden := assignment.search(statement if binding.error else binding.value or ""):
            raise InvalidSettings(
                f"Cannot read {place}: its value runs on into {hidden[0].rstrip(' =')}. "
                "Close its quotes, and put each variable on a line of its own."
            )
        if binding.key is None:
            continue
        if ours and binding.key[len(PREFIX) :].lower() in known:
            value = _expand(binding, above, place)
            yield text_entry(binding.key, value, f"{binding.key} in {place}")
        elif ours and f"${{{binding.key}" not in text:
            # If its "=" was left out, the name runs on into the value, which may be a secret.
            shown = f" {binding.key}" if re.fullmatch("[A-Za-z_]{,40}", binding.key) else ""
            fix = suggest(binding.key, known, as_variable=True)
            raise InvalidSettings(f"Unknown variable{shown} in {place}. {fix}")
        above.append(binding)


def _is_well_formed(binding: Binding) -> bool:
    statement, value = binding.original.string.strip(), binding.value or ""
    # In "A==b" and in the shell's "A=b;", the parser takes the extra mark as part of the value.
    stray_mark = re.match(r"[^=]*==", statement) or (value[-1:] == statement[-1] == ";")
    return bool(_VARIABLE.fullmatch(binding.key or "")) and not stray_mark


def _expand(binding: Binding, above: list[Binding], place: str) -> str:
    """The value, with each ${NAME} filled in from the lines above or from the environment."""
    value = binding.value or ""
    if "${" not in value:
        return value
    defined = {*os.environ, *(one.key for one in above)}
    if not defined.issuperset(_REFERENCE_WITHOUT_DEFAULT.findall(value)):
        raise InvalidSettings(
            f"Cannot read {place}: its ${{NAME}} names a variable that is not set. "
            "Set that one on an earlier line or in the environment."
        )
    so_far = "".join(one.original.string for one in [*above, binding])
    return dotenv_values(stream=io.StringIO(so_far))[binding.key or ""] or ""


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
        # The application's own secrets may have the prefix too, so refuse only a likely typo.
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
    # Raised outside the `except` block, so that the parser's error, which holds the text, is not
    # chained.
    raise InvalidSettings(
        f"Cannot read {_TOML_FILE}: {fault}. Text that was pasted may hold no-break spaces or "
        'curly quotes. Write each setting once, with text in quotes: keep = "7 days"'
    )


def _place_in_toml(key: str, text: str) -> str:
    for number, line in enumerate(text.split("\n"), start=1):
        if re.match(rf"""[\s\["']*{re.escape(key)}["']?\s*[=.\]]""", line):
            return f"{_TOML_FILE}, line {number}"
    return str(_TOML_FILE)
