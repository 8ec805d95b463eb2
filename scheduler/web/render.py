"""Renders the HTML templates, which escape every value, and loads the static files."""

import hashlib
import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader

from scheduler.errors import InvalidSchedule
from scheduler.model.codec import to_json
from scheduler.model.job import State
from scheduler.when.formatting import relative, span
from scheduler.when.zones import parse_zone

_HERE = Path(__file__).parent
_KINDS = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
MAX_SHOWN = 50_000


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


_FILES = {
    path: path.read_bytes()
    for path in sorted((_HERE / "static").iterdir())
    if path.suffix in _KINDS
}
_VERSION = _digest(b"".join(_FILES.values()))
# Browsers cache these files, so a module must import the others of its own version.
_IMPORT = re.compile(rb'(?m)^(import .*\.js)";$')
ASSETS = {
    path.name: (_IMPORT.sub(rb'\1?v=%b";' % _VERSION.encode(), content), _KINDS[path.suffix])
    for path, content in _FILES.items()
}


def base_of(request: Request) -> str:
    """The path at which the dashboard is mounted, as the browser sees it."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def route_of(request: Request) -> str:
    """The request's path without the prefix at which the dashboard is mounted."""
    path: str = request.scope["path"]
    rest = path.removeprefix(request.scope.get("root_path", ""))
    return rest if rest.startswith("/") else path


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    base, state = base_of(request), request.app.state

    def url(path: str, query: dict[str, Any] | None = None, **changes: Any) -> str:
        pairs = {word: value for word, value in ((query or {}) | changes).items() if value}
        return f"{base}{path}?{urlencode(pairs)}" if pairs else base + path

    text = _templates.get_template(template).render(
        url=url,
        status=status,
        route=route_of(request),
        now=state.backend.app.clock.now(),
        writable=not state.access.read_only,
        has_session=bool(state.access.token),
        **values,
    )
    return HTMLResponse(text.encode(errors="replace"), status)


def _pretty(value: Any, most: int = MAX_SHOWN) -> str:
    return _cut(json.dumps(to_json(value), indent=2, ensure_ascii=False), most)


def _editable(value: Any) -> str | None:
    """A value as JSON, or None if it is too large to show whole."""
    text = _pretty(value)
    return text if len(text) <= MAX_SHOWN else None


def _in_zone(moment: datetime, zone: str | None) -> datetime:
    try:
        return moment.astimezone(parse_zone(zone or "UTC"))
    except InvalidSchedule:  # Another program may have stored the job.
        return moment.astimezone(UTC)


def _local(moment: datetime, zone: str | None = None) -> str:
    return f"{_in_zone(moment, zone):%Y-%m-%d %H:%M:%S %Z}"


def _one_line(data: Any) -> str:
    pairs = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in to_json(data).items())
    return _cut("  ".join(pairs), 160)


def _cut(text: object, most: int) -> str:
    text = str(text)
    return text if len(text) <= most else f"{text[:most]}…"


_templates = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(version=_VERSION, states=[state.value for state in State])
_templates.filters.update(
    span=span,
    relative=relative,
    pretty=_pretty,
    one_line=_one_line,
    compact=lambda value: json.dumps(to_json(value), ensure_ascii=False),
    cut=_cut,
    number="{:,}".format,
    counted=lambda count, noun: f"{count:,} {noun}{'' if count == 1 else 's'}",
    seconds=lambda length: f"{length:.10g} seconds",
    editable=_editable,
    utc=_local,
    local=_local,
    iso=lambda moment, zone: _in_zone(moment, zone).isoformat(timespec="seconds"),
    dom_id=lambda value: _digest(str(value).encode(errors="replace")),
)
_templates.tests["moment"] = lambda value: isinstance(value, datetime)
