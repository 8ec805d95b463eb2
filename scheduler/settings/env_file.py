"""Reads `.env`, which other programs share.

python-dotenv skips a line that it cannot parse. That is right for the lines of other programs,
but a line that is meant for the scheduler has to be used or refused.
"""

import io
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from scheduler.errors import InvalidSettings
from scheduler.settings.entries import PREFIX, Entry, by_name, read_text, suggest, text_entry

ENV_FILE = Path(".env")

# Our prefix at the start of a word, before any "=" or comment. MY_SCHEDULER_URL is not ours.
_MEANT_FOR_US = re.compile(r"[^=#\n]*?(?<!\w)scheduler[-_.]", re.IGNORECASE)
_VARIABLE = re.compile(rf"{PREFIX}\w+", re.IGNORECASE)
_REFERENCE_WITHOUT_DEFAULT = re.compile(r"\$\{(\w+)\}")


def read_env_file(known: Collection[str]) -> dict[str, Entry]:
    """The file's entries, by name. An empty value counts as unset."""
    # It may be a password manager's pipe, and a folder of this name is a virtual environment.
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
