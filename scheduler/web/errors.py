"""Turns an error into a response: JSON for the API, and HTML for the pages."""

import json
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from scheduler.errors import (
    InvalidArguments,
    InvalidSchedule,
    InvalidSettings,
    Refused,
    SchedulerError,
    Unavailable,
)
from scheduler.model.redact import redact
from scheduler.store.mongo.errors import ServerRefused
from scheduler.web.render import render, route_of
from scheduler.web.replies import ErrorReply

_STATUS_AND_CODE: dict[type[Exception], tuple[int, str]] = {
    InvalidArguments: (422, "invalid_arguments"),
    InvalidSchedule: (422, "invalid_schedule"),
    ServerRefused: (502, "refused"),
    Refused: (409, "conflict"),
    Unavailable: (503, "unavailable"),
    InvalidSettings: (503, "invalid_settings"),  # Such as a collection of another program.
}
_DESCRIPTIONS = {
    400: "`unknown_host`, or `bad_request` for a body that cannot be read.",
    401: "`unauthorized`: the token is missing or wrong.",
    403: "`forbidden`, `read_only` or `cross_site`.",
    409: "`conflict`, as for a schedule that the code declares, or `exists`.",
    413: "`too_large`.",
    422: "`invalid_arguments` or `invalid_schedule`.",
    502: "`refused`: MongoDB said no, as it does for a missing role.",
    503: (
        "`unavailable`: MongoDB did not answer in time, and a write may have been applied. "
        "`invalid_settings`: a setting of the server must change, as the message says."
    ),
}


def documented(descriptions: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    """Errors by their status, as a route's `responses` takes them."""
    return {code: {"model": ErrorReply, "description": text} for code, text in descriptions.items()}


RESPONSES = documented(_DESCRIPTIONS)


class Refusal(HTTPException):
    """A request that is refused, with the `code` that the API reports."""

    def __init__(
        self, status: int, code: str, message: str, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(status, message, headers)
        self.code = code


async def answer(request: Request, error: Exception) -> Response:
    status, code, message = _describe(error)
    route = route_of(request)
    response: Response
    if route.startswith(("/api/", "/openapi")):
        # json.dumps escapes non-ASCII text. The message may quote text that UTF-8 cannot encode.
        body = json.dumps({"error": {"code": code, "message": message}})
        response = Response(body, status, media_type="application/json")
    elif code == "unauthorized" and isinstance(error, Refusal):
        query = request.scope["query_string"].decode("latin-1")
        response = render(request, "login.html", status, target=f"{route}?{query}".rstrip("?"))
    else:
        title = HTTPStatus(status).phrase
        response = render(request, "error.html", status, title=title, message=message)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _describe(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, HTTPException):
        usual = HTTPStatus(error.status_code).name.lower()
        return error.status_code, getattr(error, "code", usual), str(error.detail)
    if isinstance(error, RequestValidationError):
        return 422, "invalid_arguments", " ".join(map(_describe_fault, error.errors()[:5]))
    for kind, (status, code) in _STATUS_AND_CODE.items():
        if isinstance(error, kind):
            return status, code, redact(str(error))
    return 500, "server_error", redact(str(error))


def _describe_fault(fault: dict[str, Any]) -> str:
    if fault["type"] == "json_invalid" or fault["loc"] == ("body",):
        return "The body must be a JSON object, sent as Content-Type: application/json."
    return f"{'.'.join(map(str, fault['loc'][1:])):.100}: {fault['msg']}."


HANDLERS: dict[Any, Any] = dict.fromkeys(
    (HTTPException, RequestValidationError, SchedulerError), answer
)
