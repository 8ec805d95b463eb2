"""Makes the project's `Scheduler` from Django's settings."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote_plus, urlencode

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from pymongo.common import URI_OPTIONS_VALIDATOR_MAP

from scheduler.app import Scheduler
from scheduler.django import connections
from scheduler.django.transactions import current_transaction
from scheduler.errors import InvalidSettings
from scheduler.settings import load_settings

_APP = "scheduler.django.project:app"


def make_app() -> Scheduler:
    """`SCHEDULER` wins over the environment, and both win over what other settings imply."""
    given = _given()
    try:
        chosen = load_settings(**given).model_fields_set
        implied = _logging() if "log_format" not in chosen else {}
        if "mongo_url" not in chosen:
            implied |= mongodb_backend()
        implied = {name: value for name, value in implied.items() if name not in chosen}
        app = Scheduler(**given, **implied, app=_APP)
    except InvalidSettings as error:
        message = str(error).replace("a keyword argument", "Django's settings")
        raise ImproperlyConfigured(f"SCHEDULER: {message}") from None
    app.lifespan(connections.check_health)
    app.wrap(connections.around_run)
    app._runtime.registry.around_thread = connections.on_this_thread
    app._runtime.registry.current_transaction = current_transaction
    return app


def _given() -> dict[str, Any]:
    given = getattr(settings, "SCHEDULER", {})
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise ImproperlyConfigured('Write SCHEDULER as a dict, such as {"MONGO_URL": "..."}.')
    lowered = {name.lower(): value for name, value in given.items()}
    if twice := [name for name in given if name.lower() in given and not name.islower()]:
        raise ImproperlyConfigured(f"SCHEDULER has {twice[0]} in two spellings. Remove one.")
    if "app" in lowered:
        raise ImproperlyConfigured("SCHEDULER takes no APP: the app is scheduler.django.app.")
    return lowered


def _logging() -> dict[str, Any]:
    """Leave the log to `LOGGING` if it has a handler that would show a worker's lines."""
    logger = logging.getLogger("scheduler")
    line = logger.makeRecord(logger.name, logging.INFO, "", 0, "", (), None)
    if not any(one.level <= line.levelno and one.filter(line) for one in _handlers(logger)):
        return {}
    # The root's usual level is WARNING, at which a healthy worker would say nothing.
    inherits_silence = not logger.level and not logger.isEnabledFor(logging.INFO)
    return {"log_format": "none"} | ({"log_level": "INFO"} if inherits_silence else {})


def _handlers(logger: logging.Logger) -> Iterator[logging.Handler]:
    yield from (one for one in logger.handlers if not isinstance(one, logging.NullHandler))
    if logger.propagate and logger.parent:
        yield from _handlers(logger.parent)


def mongodb_backend() -> dict[str, Any]:
    """The address of the first database that uses django-mongodb-backend."""
    for database in settings.DATABASES.values():
        if database.get("ENGINE") == "django_mongodb_backend":
            return {"mongo_url": _url_of(database), "database": database.get("NAME") or None}
    return {}


def _url_of(database: Mapping[str, Any]) -> str:
    """One URL for a `HOST`, which may be a URL itself, and the entries that override its parts."""
    host = database.get("HOST") or "localhost"
    scheme, _, rest = (host if isinstance(host, str) else ",".join(host)).rpartition("://")
    address, _, query = rest.partition("?")
    address, _, path = address.partition("/")
    login, _, hosts = address.rpartition("@")
    user, _, password = login.partition(":")
    options = dict(database.get("OPTIONS") or {})
    user = quote_plus(database.get("USER") or options.get("username") or "") or user
    password = quote_plus(database.get("PASSWORD") or options.get("password") or "") or password
    if (port := database.get("PORT")) and scheme != "mongodb+srv":
        hosts = ",".join(
            one if ":" in one.rpartition("]")[2] else f"{one}:{port}" for one in hosts.split(",")
        )
    added = {
        name.lower(): _option_text(value)
        for name, value in options.items()
        if name.lower() in URI_OPTIONS_VALIDATOR_MAP and value is not None
    }
    kept = [one for one in query.split("&") if one and one.partition("=")[0].lower() not in added]
    query = "&".join([*kept, urlencode(added)] if added else kept)
    login = (f"{user}:{password}@" if password else f"{user}@") if user else ""
    return f"{scheme or 'mongodb'}://{login}{hosts}/{path}" + (f"?{query}" if query else "")


def _option_text(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}:{item}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
