"""Turns the text of the search box into selectors."""

import json
import re
from contextlib import suppress
from typing import Any

from bson import ObjectId

from scheduler.errors import InvalidArguments
from scheduler.model.codec import to_json

HELP = (
    "A job's id, a key, one or more `argument=value`, or a JSON object of arguments. A value is "
    "JSON, `ObjectId(...)` or text, and must be equal. A key in quotes is always a key."
)
MAX_LENGTH = 4000
_ID = re.compile(r"[0-9a-fA-F]{24}")
_OBJECT_ID = re.compile(rf"""ObjectId\(["']?({_ID.pattern})["']?\)""")
# Either text in quotes, in which nothing separates, or what separates two arguments.
_QUOTED_OR_SEPARATOR = re.compile(
    r"""  "(?:[^"\\]|\\.)*+" | (?<!\w)'[^']*+'
        | (?P<separator> [\s,]++ (?:and\s++)? (?= [\w.-]++ \s*+ = ) )""",
    re.VERBOSE,
)


def read_search(text: str) -> dict[str, Any]:
    if len(text := text.strip()) > MAX_LENGTH:
        raise InvalidArguments(f"A search has at most {MAX_LENGTH:,} characters.")
    if _ID.fullmatch(text):
        return {"id": text}
    if text.startswith("{"):
        return {"data": read_object(text, "The search")}
    if text.startswith(('"', "'")):
        return {"key": _value(text)}
    return {"data": _arguments(text)} if "=" in text else {"key": text}


def read_object(text: str, label: str) -> dict[str, Any]:
    if not isinstance(found := _value(text), dict):
        raise InvalidArguments(f'{label} is not valid JSON of an object. Try {{"user_id": "u1"}}.')
    return found


def describe(text: str) -> str:
    """What a search looks for, to follow "jobs with": `the key "u42"`.

    Raises:
        InvalidArguments: If `read_search` does.
    """
    ((word, value),) = read_search(text).items()
    if word != "data":
        return f"the {word} {_shown(value)}"
    pairs = " and ".join(f"{path} = {_shown(item)}" for path, item in value.items())
    return f"the argument{'s' if len(value) > 1 else ''} {pairs}" if value else "any arguments"


def with_search(selection: dict[str, Any]) -> dict[str, Any]:
    """The selection, with its search text `q` replaced by the selectors that it stands for."""
    rest = {word: value for word, value in selection.items() if word != "q"}
    found = read_search(selection["q"] or "") if "q" in selection else {}
    if twice := found.keys() & rest.keys():
        raise InvalidArguments(f"q selects by {twice.pop()}, which is also given. Use one.")
    return rest | found


def _arguments(text: str) -> dict[str, Any]:
    """Read `a=1 b='x y'`. A value without quotes goes on up to the next name and `=`."""
    pairs, start = [], 0
    for match in _QUOTED_OR_SEPARATOR.finditer(text, text.index("=")):
        if match["separator"]:
            pairs.append(text[start : match.start()])
            start = match.end()
    split = (pair.partition("=") for pair in (*pairs, text[start:]))
    return {path.strip(): _value(value.strip()) for path, _, value in split}


def _value(text: str) -> Any:
    if match := _OBJECT_ID.fullmatch(text):
        return ObjectId(match[1])
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == "'" else text


def _shown(value: Any) -> str:
    if isinstance(value, ObjectId):
        return f"ObjectId({value})"
    return json.dumps(to_json(value), ensure_ascii=False)
