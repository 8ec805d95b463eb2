"""Checks of the small values that callers pass: names, keys, ids, counts and keywords."""

import inspect
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from typing import Protocol
from uuid import UUID

from bson import ObjectId

from scheduler.errors import InvalidArguments

MAX_NAME = 200
MAX_KEY = 1000
PRIORITIES = {"lowest": -20, "low": -10, "normal": 0, "high": 10, "highest": 20}

Key = str | int | ObjectId | UUID


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


JobId = str | ObjectId | _HasId
"""A job's id, or the job."""


def check_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise InvalidArguments(f"A name is 1 to {MAX_NAME} printable characters, not {name!r:.80}.")
    return str.__str__(name)


def check_key(key: object, label: str = "key") -> str:
    """Return the key as text, so that an id is the same key as an int, a UUID or a string."""
    if isinstance(key, Key) and not isinstance(key, bool):
        text = str.__str__(key) if isinstance(key, str) else str(key)
        if 0 < len(text) <= MAX_KEY and text == text.encode(errors="replace").decode():
            return text
    raise InvalidArguments(
        f"{label} must be text of 1 to {MAX_KEY:,} characters, an int, an ObjectId or a UUID, "
        f"not {key!r:.80}."
    )


def check_id(job_id: object) -> ObjectId:
    job_id = getattr(job_id, "id", job_id)
    if isinstance(job_id, str | ObjectId) and ObjectId.is_valid(job_id):
        parsed = ObjectId(job_id)
        if len(parsed.binary) == 12:
            return parsed
    raise InvalidArguments(f"{job_id!r:.80} is not a job's id, which is 24 hexadecimal digits.")


def check_count(value: object, label: str) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 0 < value < 2**31:
        raise InvalidArguments(f"{label} must be a whole number from 1 up, not {value!r:.80}.")
    return value


def check_flag(value: object, label: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidArguments(f"{label} must be True or False, not {value!r:.80}.")
    return value


def check_priority(value: object) -> int:
    if isinstance(value, str) and (word := value.strip().lower()) in PRIORITIES:
        return PRIORITIES[word]
    if isinstance(value, int) and not isinstance(value, bool) and -100 <= value <= 100:
        return int(value)
    raise InvalidArguments(
        f"priority must be -100 to 100 or one of {', '.join(PRIORITIES)}, not {value!r:.80}."
    )


def check_keywords(given: Iterable[str], known: Collection[str], kind: str = "option") -> None:
    for word in given:
        if word not in known:
            close = get_close_matches(word, known, n=1)
            hint = f'Did you mean "{close[0]}"?' if close else f"Use {', '.join(sorted(known))}."
            raise InvalidArguments(f"Unknown {kind} {word!r:.80}. {hint}")


def is_generator(function: Callable[..., object]) -> bool:
    """Whether a call returns before the function's body has run."""
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
