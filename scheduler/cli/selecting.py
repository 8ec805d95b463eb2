"""The arguments and flags that say which jobs a command is about."""

from typing import Annotated, Any

import typer
from bson import ObjectId

from scheduler.cli.common import split_commas
from scheduler.cli.data import read_objects
from scheduler.model.job import State
from scheduler.model.selector import Selection, read_selector


def _selector(flag: str, metavar: str | None, help: str) -> Any:
    return typer.Option(*flag.split(), metavar=metavar, help=help, rich_help_panel="Which jobs")


Words = Annotated[
    list[str] | None, typer.Argument(metavar="ID|NAME", help="Jobs' ids, or job names.")
]
Ids = Annotated[list[str] | None, _selector("--id", "ID,ID", "With one of these ids.")]
Names = Annotated[list[str] | None, _selector("--name", "NAME", "With this name.")]
Key = Annotated[str | None, _selector("--key", "KEY", "With this key, unique key or debounce key.")]
States = Annotated[
    list[str] | None, _selector("--state", "STATE,STATE", f"In any of: {', '.join(State)}.")
]
Data = Annotated[list[str] | None, _selector("--data", "JSON", "With these arguments.")]
Failing = Annotated[bool, _selector("--failing", None, "Whose latest run failed.")]
Recurring = Annotated[bool, _selector("--recurring --schedules", None, "Schedules alone.")]


def read_selections(context: typer.Context) -> list[Selection]:
    """One selection for each id or name, narrowed by the other flags. All are checked first."""
    given = context.params
    ids, names = split_commas(given.get("ids")), list(given.get("names") or ())
    for word in given.get("words") or ():
        if are_ids(word):
            ids += _parts(word)
        elif ids or given.get("names") or any(map(are_ids, given["words"])):
            # As a name it would narrow or widen the choice unseen.
            raise typer.BadParameter(f"{word!r:.80} is not an id, which is 24 hexadecimal digits.")
        else:
            names.append(word)

    shared = Selection()
    if given.get("key") is not None:
        shared["key"] = given["key"]
    if given.get("states"):
        shared["state"] = [state.lower() for state in split_commas(given["states"])]
    if given.get("data"):
        shared["data"] = read_objects(given["data"])
    if given.get("failing"):
        shared["failing"] = True
    if given.get("recurring"):
        shared["recurring"] = True

    if ids and len(names) > 1:
        raise typer.BadParameter("With ids, give at most one name.")
    if ids and names:
        shared["name"] = names[0]
    selections = [shared | {"id": one} for one in dict.fromkeys(ids)]
    selections = selections or [shared | {"name": one} for one in dict.fromkeys(names)] or [shared]
    for selection in selections:
        read_selector(selection)
    return selections


def are_ids(word: str) -> bool:
    return bool(parts := _parts(word)) and all(map(ObjectId.is_valid, parts))


def _parts(word: str) -> list[str]:
    return word.replace(",", " ").split()
