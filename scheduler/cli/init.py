"""`scheduler init`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from scheduler.cli.output import JsonOption, note, print_json, say
from scheduler.errors import SchedulerError

TEMPLATES = Path(__file__).with_name("templates")


def init(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Where to write.")] = Path("."),
    as_json: JsonOption = False,
) -> None:
    """Write a starter project: jobs, settings, Dockerfile and compose file. Overwrites nothing."""
    from scheduler.cli.wheel import pack_installed

    files = {
        path.relative_to(TEMPLATES).as_posix().removesuffix(".tmpl"): path.read_bytes()
        for path in sorted(TEMPLATES.rglob("*.tmpl"))
    }
    wheel, content = pack_installed()
    files[f"vendor/{wheel}"] = content
    # A new package would hide a jobs.py, and an example would start to run among real jobs.
    own_jobs = (folder / "jobs.py").exists() or any(folder.glob("jobs/*.py"))

    outcome: dict[str, list[str]] = {"written": [], "skipped": []}
    for name, content in files.items():
        written = not (own_jobs and name.startswith("jobs/")) and _create(folder / name, content)
        outcome["written" if written else "skipped"].append(name)
    if as_json:
        print_json(outcome)
        return
    for name in outcome["written"]:
        say(f"Wrote    {folder / name}")
    for name in outcome["skipped"]:
        say(f"Skipped  {folder / name}: you have your own")
    note(f"\nNext{'' if folder == Path('.') else f', in {folder}'}: scheduler dev")


def _create(path: Path, content: bytes) -> bool:
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise SchedulerError(f"Cannot write {path}: {error}") from None
    return True
