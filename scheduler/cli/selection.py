"""The words and flags that say which jobs a command is about."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any

import typer
from bson import ObjectId

from scheduler.cli.json_input import read_objects
from scheduler.cli.options import flag, split_commas
from scheduler.model.job import State
from scheduler.model.selector import read_selector

Selection = dict[str, Any]
"""Selectors for the app's calls. `id` and `name` are lists."""

Words = Annotated[
    list[str] | None, typer.Argument(metavar="ID|NAME", help="Jobs' ids, or job names.")
]
Names = Annotated[list[str] | None, typer.Argument(metavar="NAME", help="The same as --name.")]

_selector = partial(flag, "Which jobs")

IDENTITY_FLAGS = {
    "ids": _selector(list[str], "ID,ID", "With one of these ids.", "--id"),
    "names": _selector(list[str], "NAME", "With this name.", "--name"),
    "key": _selector(str, "KEY", "With this key, unique key or debounce key.", "--key"),
}
SELECTOR_FLAGS = {
    **IDENTITY_FLAGS,
    "states": _selector(list[str], "STATE,STATE", f"In any of: {', '.join(State)}.", "--state"),
    "data": _selector(list[str], "JSON", "With these arguments.", "--data"),
    "meta": _selector(list[str], "JSON", "With these values in meta.", "--meta"),
    "error": _selector(str, "KIND", "With this kind of error, as `errors` prints it.", "--error"),
    "error_contains": _selector(str, "TEXT", "Whose error has this text.", "--error-contains"),
    "failing": _selector(bool, None, "Whose latest run failed.", "--failing"),
    "disabled": _selector(bool, None, "That are disabled.", "--disabled"),
    "recurring": _selector(bool, None, "Only schedules.", "--recurring", "--schedules"),
}


def read_selection(words: list[str] | None, flags: Mapping[str, Any]) -> Selection:
    """The selection, checked whole, so that a mistake stops the command before any change.

    Names are not trimmed here: "mail " must not select the jobs of "mail" for removal.
    """
    words = words or []
    ids, names = split_commas(flags.get("ids")), list(flags.get("names") or ())
    for word in words:
        if are_ids(word):
            ids += _split_ids(word)
        elif ids or flags.get("names") or any(map(are_ids, words)):
            # It is probably a mistyped id. Read as a name, it would silently select other jobs.
            raise typer.BadParameter(f"{word!r:.80} is not an id, which is 24 hexadecimal digits.")
        else:
            names.append(word)

    lists = {
        "id": [one.lower() for one in ids],
        "name": names,
        "state": [state.lower() for state in split_commas(flags.get("states"))],
    }
    selection: Selection = {word: list(dict.fromkeys(one)) for word, one in lists.items() if one}
    for word in ("key", "error", "error_contains"):
        if flags.get(word) is not None:
            selection[word] = flags[word]
    for word in ("data", "meta"):
        if flags.get(word):
            selection[word] = read_objects(flags[word])
    selection |= {word: True for word in ("failing", "disabled", "recurring") if flags.get(word)}
    read_selector(selection)
    return selection


def one_by_one(selection: Selection) -> list[Selection]:
    """A selection for each id, or else for each name, narrowed by the other selectors."""
    for word in ("id", "name"):
        if word in selection:
            return [selection | {word: [one]} for one in selection[word]]
    return [selection]


def in_states(selection: Selection, states: Iterable[State]) -> Selection | None:
    """The selection narrowed to these states, or None if it allows none of them."""
    both = [state for state in states if state in selection.get("state", State)]
    return selection | {"state": both} if both else None


def flag_of(selector: str) -> str:
    return f"--{selector.replace('_', '-')}"


def are_ids(word: str) -> bool:
    return bool(parts := _split_ids(word)) and all(map(ObjectId.is_valid, parts))


def _split_ids(word: str) -> list[str]:
    return word.replace(",", " ").split()
