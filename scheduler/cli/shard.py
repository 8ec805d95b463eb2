"""`scheduler shard`: spreads the jobs over a sharded cluster."""

from typing import Annotated

import typer

from scheduler.cli.common import AppOption, connected
from scheduler.cli.output import JsonOption, print_json, say
from scheduler.cli.progress import working


def shard(
    places: Annotated[
        list[str] | None,
        typer.Option("--place", metavar="NAME=SHARD", help="Move a name's jobs. May be repeated."),
    ] = None,
    as_json: JsonOption = False,
    app: AppOption = None,
) -> None:
    """Shard the jobs collection by name. Safe to repeat."""
    place = _read(places or [])
    with connected(app) as scheduler, working("Sharding"):
        changed = scheduler.sync.shard(place=place)
    where = f"{scheduler.settings.database_name}.{scheduler.settings.collection}"
    if as_json:
        print_json({"collection": where, "changed": changed, "placed": place})
        return
    say(f"Sharded {where} by name." if changed else f"{where} was sharded already.")
    for name, target in place.items():
        say(f"{name} is on {target}.")


def _read(places: list[str]) -> dict[str, str]:
    place: dict[str, str] = {}
    for given in places:
        name, _, target = given.rpartition("=")
        if not name or not target:
            raise typer.BadParameter(f"--place takes NAME=SHARD, not {given!r:.80}.")
        if place.setdefault(name, target) != target:
            raise typer.BadParameter(f"{name!r:.80} is placed twice. A name lives on one shard.")
    return place
