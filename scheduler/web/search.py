"""Turns the text of the search box into selectors."""

import json
import re
from typing import Any

from bson import ObjectId

from scheduler.errors import InvalidArguments

HELP = (
    "A job's id, a key, `argument=value`, or a JSON object of arguments. A value is JSON, "
    "`ObjectId(...)` or plain text, and must be equal. A key in double quotes is always a key."
)
_ID = re.compile(r"[0-9a-fA-F]{24}")
_OBJECT_ID = re.compile(rf"""ObjectId\(["']?({_ID.pattern})["']?\)""")


def read_search(text: str) -> dict[str, Any]:
    text = text.strip()
    if _ID.fullmatch(text):
        return {"id": text}
    if text.startswith("{"):
        if not isinstance(data := _value(text), dict):
            raise InvalidArguments('The search is not valid JSON. Try {"user_id": "u1"}.')
        return {"data": data}
    if text.startswith('"'):
        return {"key": _value(text)}
    path, equals, value = text.partition("=")
    return {"data": {path.strip(): _value(value.strip())}} if equals else {"key": text}


def with_search(selection: dict[str, Any]) -> dict[str, Any]:
    """The selection, with its search text `q` replaced by the selectors that it stands for."""
    rest = {word: value for word, value in selection.items() if word != "q"}
    found = read_search(selection["q"] or "") if "q" in selection else {}
    if twice := found.keys() & rest.keys():
        raise InvalidArguments(f"q selects by {twice.pop()}, which is also given. Use one.")
    return rest | found


def _value(text: str) -> Any:
    if match := _OBJECT_ID.fullmatch(text):
        return ObjectId(match[1])
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
