"""The selectors of a request, in a query string or in a body."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from scheduler.errors import InvalidArguments
from scheduler.model.job import State
from scheduler.model.selector import read_strict_selector
from scheduler.web import search
from scheduler.web.api.base import Body, Data, Parameters

MAX_IDS = 10_000
_FLAGS = ("failing", "recurring", "disabled")


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


def _split(given: object) -> object:
    """As on the command line: one word, or several with commas between them."""
    words = _as_list(given)
    if isinstance(words, list) and all(isinstance(word, str) for word in words):
        return [part for word in words for part in word.split(",")]
    return given


# With None outside `Annotated`, older FastAPI keeps only the last of a repeated query parameter.
States = Annotated[list[Annotated[State, Field(strict=False)]] | None, BeforeValidator(_split)]
Words = Annotated[list[str] | None, BeforeValidator(_split)]
Texts = Annotated[list[str] | None, BeforeValidator(_as_list)]


class _Selectors(Body):
    key: str | None = None
    """Also finds `unique` and debounce keys."""
    state: States = None
    """Any of these."""
    failing: bool | None = None
    """Whether the latest run failed."""
    recurring: bool | None = None
    """Whether it is a schedule."""
    disabled: bool | None = None
    error: str | None = None
    """One kind of error, as `/errors` gives it."""
    error_contains: str | None = None
    """A part of the error's text."""
    q: str | None = Field(None, description=search.HELP)


class Among(_Selectors, Parameters):
    """The jobs to read: those that fit all the selectors given."""

    model_config = Parameters.model_config

    id: Words = None
    """Any of these."""
    name: Texts = None
    """Any of these."""
    data: str | None = None
    """A JSON object of arguments that must be equal."""
    meta: str | None = None
    """A JSON object, as for `data`."""

    def given(self) -> dict[str, Any]:
        given = super().given()
        objects = {k: search.read_object(given[k], k) for k in ("data", "meta") if k in given}
        return search.with_search(given | objects)


class Target(_Selectors):
    """The jobs that fit all the selectors given. None, or a null or empty one, is an error."""

    id: str | Annotated[list[str], Field(max_length=MAX_IDS)] | None = None
    ids: list[str] | None = Field(None, max_length=MAX_IDS)
    """Any of these. With the selectors of `/ids`, only the jobs that were counted change."""
    name: str | list[str] | None = None
    """Any of these."""
    data: Data | None = None
    """Arguments that must be equal. It needs a name or ids, and takes no query operators."""
    meta: Data | None = None
    """As for `data`."""

    def selection(self) -> dict[str, Any]:
        """The selectors as the library takes them, without the fields of a subclass."""
        given = self.model_dump(exclude_unset=True, include=set(Target.model_fields))
        if "ids" in given and "id" in given:
            raise InvalidArguments("Give id or ids, not both.")
        selection = search.with_search(given)
        if "ids" in selection:
            ids, searched = selection.pop("ids"), selection.get("id")
            if searched and searched.lower() not in map(str.lower, ids or ()):
                raise InvalidArguments("q selects an id that is not one of ids.")
            selection["id"] = searched or ids
        read_strict_selector(selection)
        unindexed = selection.keys() & {"data", "meta"} or False in map(selection.get, _FLAGS)
        if unindexed and not selection.keys() & {"id", "name", "key"}:
            raise InvalidArguments(
                "Arguments, meta and flags that are false have no index, "
                "so also give a name or ids with them."
            )
        return selection

    def options(self) -> dict[str, Any]:
        """The fields of a subclass."""
        return self.model_dump(exclude_unset=True, exclude=set(Target.model_fields))
