"""Carries a handler's arguments from the call that adds a job to the run.

A job's `data` holds each argument in its stored form (see `codec`), and pydantic turns that back
into the annotated type. This is enough for most values. It loses something where the stored form
fits two classes, where a validator changes a value each time it runs, and in similar cases.

So the call that adds a job tries that round trip. If the value changes, `describe` records its
*shape*: its class, and the fields that came back wrong. The shape is stored beside `data`, and
`rebuild` follows it. For `Email | Sms`, given `Sms(to="x")` whose `sender` was left unset:

    data    {"to": "x", "sender": None}
    shape   {"kind": "record", "class": "shop.messages:Sms", "set": ["to"]}
"""

from scheduler.model.arguments.payload import FORMAT, Payload, encode_data, pack_by_name
from scheduler.model.arguments.signature import Arguments

__all__ = ["FORMAT", "Arguments", "Payload", "encode_data", "pack_by_name"]
