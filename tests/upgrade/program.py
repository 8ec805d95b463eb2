"""An application that follows the released docs. Both the released and the current code run it."""

import threading
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any, Literal
from uuid import UUID

from bson import ObjectId
from pydantic import BaseModel, Field, HttpUrl

from scheduler import Limit, Rate, Retry, Snooze, current_job


class Plan(Enum):
    FREE = "free"
    PAID = "paid"


@dataclass
class Line:
    price: Decimal
    tags: list[str] = field(default_factory=list)


class Order(BaseModel):
    id: ObjectId = Field(alias="_id")
    plan: Plan
    due: date
    lines: list[Line]
    note: str | None = None

    model_config = {"arbitrary_types_allowed": True}


class Card(BaseModel):
    kind: Literal["card"] = "card"
    number: str


class Transfer(BaseModel):
    kind: Literal["transfer"] = "transfer"
    number: str


ID = ObjectId("6b38888d382256b5b3ae93e6")
MOMENT = datetime(2027, 1, 2, 3, 4, 5, 6000, UTC)
LINE = Line(Decimal("9.90"), ["a"])

# For each kind of argument, an annotation and a value.
ARGUMENTS = {
    "none": (int | None, None),
    "bool": (bool, True),
    "str": (str, "$Zoë.\n"),
    "bytes": (bytes, b"\x00\xff"),
    "float": (float, 0.1),
    "int": (int, 2**63 - 1),
    "object-id": (ObjectId, ID),
    "uuid": (UUID, UUID(int=7)),
    "decimal": (Decimal, Decimal("1234567890123456789012345678901.230")),
    "datetime": (datetime, MOMENT),
    "dict": (dict[str, date], {"a.b": date(2027, 1, 1), "$c": date(2027, 1, 2)}),
    "model": (Order, Order(_id=ID, plan=Plan.PAID, due=date(2027, 1, 1), lines=[LINE])),
    "union": (Card | Transfer, Transfer(number="1")),
    "dataclass": (Line, LINE),
    "list": (list[Card], [Card(number="1"), Card(number="2")]),
    "tuple": (tuple[int, str], (1, "a")),
    "set": (set[int], {1, 2}),
    "enum": (Plan, Plan.PAID),
    "date": (date, date(2027, 1, 1)),
    "time": (time, time(9, 30, 0, 1)),
    "timedelta": (timedelta, timedelta(days=400, microseconds=1)),
    "path": (Path, Path("a/b.txt")),
    "url": (HttpUrl, HttpUrl("https://example.com/a?b=c")),
    "ipv4": (IPv4Address, IPv4Address("192.0.2.1")),
    "ipv6": (IPv6Address, IPv6Address("2001:db8::1")),
    "any": (Any, {"id": ID, "at": [MOMENT], "price": Decimal("1.5")}),
}

# The timing and the options of schedules that are declared by a call.
SCHEDULES = {
    "interval": ("90 minutes", {}),
    "seconds": (3600, {}),
    "months": ("1 month", {"timezone": "America/New_York"}),
    "cron": ("30 2 * * 7", {"timezone": "Europe/Berlin"}),
    "alias": ("@monthly", {}),
    "phrase": ("month on the 31st at 9am", {"timezone": "Asia/Tokyo", "missed": "all"}),
    "options": ("day at 8am", {"skip_days": "weekend", "spread": "1 hour", "missed": "skip"}),
    # A later version may refuse these texts in a new schedule, or read them in another way.
    "digits": ("0900", {}),
    "capital-m": ("6M", {}),
    "fraction": ("1.5 years", {}),
    "quartz-last": ("0 15 10 ? * 6L", {}),
    "quartz-range": ("0 15 10 ? * 2-6", {}),
}

QUOTA = Rate(1, "1 day")


def define(app, *, broken):
    """Define the jobs, and return a dict that gets the values that the `take-*` jobs receive.

    Before the upgrade the application is `broken`: some handlers raise, snooze or hang.
    """
    received = {}

    def hang():
        """A thread that ignores a cancel keeps its lock, so an edit to its job stays pending."""
        if broken:
            current_job().checkpoint({"row": 7})
            current_job().progress(50, "Halfway")
            threading.Event().wait()
        return current_job().last_checkpoint

    def fail():
        if broken:
            current_job().log("About to fail")
            current_job().checkpoint({"row": 3})
            raise OSError("The disk is full")
        return current_job().last_checkpoint

    @app.job
    def snooze():
        if broken:
            raise Snooze("1 hour")

    @app.job
    async def total():
        return sum([parent.result["n"] async for parent in app.parents(current_job())])

    @app.job(global_limit=Limit(1, per="account"))
    def per_account(account: UUID):
        return hang()

    def echo(**data):
        return data

    app.job("hang", concurrency=20)(hang)
    app.job("hang-alone", global_limit=1)(hang)
    app.job("hang-in-batch", batch_lock=True)(hang)
    app.job("fail")(fail)
    app.job("fail-and-retry", retry=Retry(2, delay="1 hour"))(fail)
    app.job("rated", rate_limit=QUOTA)(echo)
    app.job("in-code", every="1 hour", run_now=True)(echo)
    for name in ["echo", "paused", "imported", *(f"tick-{kind}" for kind in SCHEDULES)]:
        app.job(name)(echo)

    @app.job(rate_limit=Rate(1, "1 day", per="host"))
    def per_host(host: str): ...

    for kind, (annotation, _) in ARGUMENTS.items():

        def take(value):
            received[current_job().name] = value

        take.__annotations__ = {"value": annotation}
        app.job(f"take-{kind}")(take)
    return received
