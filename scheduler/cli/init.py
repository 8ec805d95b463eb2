"""`scheduler init`: writes a starter project."""

import base64
import hashlib
import io
import os
from pathlib import Path
from typing import Annotated

import typer

from scheduler.cli.options import JsonOption
from scheduler.cli.output import note, print_json, say
from scheduler.errors import SchedulerError

TEMPLATES = Path(__file__).with_name("templates")

_PACKAGE = Path(__file__).parent.parent
_WHEEL = "Wheel-Version: 1.0\nGenerator: scheduler\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def init(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="Where to write.")] = Path("."),
    as_json: JsonOption = False,
) -> None:
    """Write a starter project: jobs, settings, Dockerfile and compose file. Overwrites nothing."""
    files = {
        path.relative_to(TEMPLATES).as_posix().removesuffix(".tmpl"): path.read_bytes()
        for path in sorted(TEMPLATES.rglob("*.tmpl"))
    }
    wheel, content = _build_wheel()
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


def _build_wheel() -> tuple[str, bytes]:
    """Pack the installed library as a wheel, and return the wheel's file name and content.

    The project's Docker image needs the wheel, because it cannot get the library from a registry.
    """
    # Imported here, because the other commands start faster without them.
    import zipfile
    from importlib.metadata import distribution

    installed = distribution("mongo-scheduler")
    stem = f"mongo_scheduler-{installed.version}"
    info = f"{stem}.dist-info"
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
