"""`scheduler next`."""

from datetime import datetime
from typing import Annotated

import typer

from scheduler.cli.flags import Timezone
from scheduler.cli.output import JsonOption, print_json, say
from scheduler.settings import load_settings
from scheduler.when import next_runs, parse_zone


def show_next(
    when: Annotated[
        str, typer.Argument(help='A schedule in quotes: "30 2 * * *", "weekday at 9am", "5 min".')
    ],
    timezone: Timezone = None,
    count: Annotated[int, typer.Option("--count", "-n", help="How many runs to show.")] = 5,
    after: Annotated[
        str | None, typer.Option(metavar="MOMENT", help="Where to start. Default: now.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show when a schedule would run, in its zone and in UTC. Needs no database."""
    zone = parse_zone(load_settings().timezone if timezone is None else timezone)
    runs = [(tick.astimezone(zone), tick) for tick in next_runs(when, zone.key, after, count)]
    if as_json:
        print_json([{"local": at.isoformat(), "utc": utc.isoformat()} for at, utc in runs])
        return
    rows = [(zone.key, "UTC"), *((f"{_written(at)} {at:%z}", _written(utc)) for at, utc in runs)]
    width = max(len(local) for local, _ in rows)
    for local, utc in rows:
        say(f"{local:{width}}  {utc}")


def _written(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S}"
