"""The filter of a list of jobs, as its address gives it."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import Depends

from scheduler.web import search

_WORDS = {
    "name": 'the name "{}"',
    "state": "the state {}",
    "failing": "a last run that failed",
    "disabled": "the disabled mark",
    "recurring": "a schedule",
    "error": 'the error "{}"',
    "error_contains": 'an error that contains "{}"',
    "meta": "the meta values {}",
}


@dataclass
class Filters:
    """Each field is a parameter of the query string, and a selector of the API."""

    name: str = ""
    state: str = ""
    q: str = ""
    failing: bool = False
    disabled: bool = False
    error: str = ""
    error_contains: str = ""
    meta: str = ""


async def _given(filters: Annotated[Filters, Depends()]) -> dict[str, Any]:
    """Without the empty fields that a form also sends."""
    given = asdict(filters) | {"q": filters.q.strip()}
    return {word: value for word, value in given.items() if value}


WithFilters = Annotated[dict[str, Any], Depends(_given)]


def to_selection(filters: dict[str, Any]) -> dict[str, Any]:
    """The filter as the selectors that the library takes."""
    meta = {"meta": search.read_object(filters["meta"], "meta")} if "meta" in filters else {}
    return search.with_search(filters | meta)


def describe(filters: dict[str, Any]) -> str:
    """The filter in words, such as `jobs with the name "a" and the state failed`."""
    parts = [
        search.describe(value) if word == "q" else _WORDS[word].format(value)
        for word, value in filters.items()
    ]
    return f"jobs with {' and '.join(parts)}" if parts else "jobs of any name and state"
