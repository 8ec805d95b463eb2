"""What all routes of the API share: strict requests, and a record of each change.

A request model checks only the shape, because the library checks the values.
"""

import re
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, BeforeValidator, ConfigDict

from scheduler import audit
from scheduler.errors import InvalidArguments
from scheduler.web.auth import operator_of
from scheduler.web.backend import WithBackend
from scheduler.web.errors import Refusal

MAX_VALUES = 500_000
"""In a body. Parsing costs time and memory for each value, however few bytes the value has."""
_JSON_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s"\[\]{},:]++', re.DOTALL)

Duration = str | float
Data = dict[str, Any]
TrimmedName = Annotated[
    str, BeforeValidator(lambda name: name.strip() if isinstance(name, str) else name)
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)


class Parameters(Body):
    """A query string. A route takes it as its argument `query`."""

    model_config = ConfigDict(strict=False)  # It holds only text.

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class _StrictRoute(APIRoute):
    """Refuses the query parameters that FastAPI would ignore, and a body of too many values."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        query = get_type_hints(self.endpoint).get("query", Parameters)
        known = query.model_json_schema()["properties"]

        async def check_and_handle(request: Request) -> Response:
            _check_parameters(request, known)
            _check_values(await request.body())
            return await handle(request)

        return check_and_handle


def new_router(tag: str) -> APIRouter:
    return APIRouter(tags=[tag], route_class=_StrictRoute)


def _check_parameters(request: Request, known: Mapping[str, Any]) -> None:
    for word in request.query_params:
        if word not in known:
            takes = ", ".join(sorted(known)) or "none"
            raise InvalidArguments(
                f"Unknown query parameter {word!r:.80}. This call takes {takes}."
            )
        is_list = any(form.get("type") == "array" for form in known[word].get("anyOf", ()))
        if not is_list and len(request.query_params.getlist(word)) > 1:
            raise InvalidArguments(f"The query parameter {word} takes one value.")


def _check_values(body: bytes) -> None:
    if len(body) > MAX_VALUES and any(islice(_JSON_VALUE.finditer(body), MAX_VALUES, None)):
        message = f"A request's body has at most {MAX_VALUES:,} JSON values and keys."
        raise Refusal(413, "too_large", message)


class Audit:
    """Logs a request's change under the name of who sent it, and has the counts read anew."""

    def __init__(self, request: Request, backend: WithBackend) -> None:
        self._by = operator_of(request)
        self._stats = backend.stats

    @contextmanager
    def __call__(
        self, action: str, selection: Mapping[str, Any]
    ) -> Iterator[Callable[[int], None]]:
        """As `audit.recording`."""
        try:
            with audit.recording(action, selection, by=self._by) as count:
                yield count
        finally:
            self._stats.invalidate()


async def _audit(request: Request, backend: WithBackend) -> Audit:
    return Audit(request, backend)


WithAudit = Annotated[Audit, Depends(_audit)]
