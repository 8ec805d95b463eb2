"""`python -m tests.chaos`. docs/internals/chaos.md describes it."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tests.chaos import checks, experiment
from tests.chaos.faults import KINDS


def main(
    seed: int = 1,
    jobs: Annotated[int, typer.Option(min=1)] = 5000,
    faults: Annotated[int, typer.Option(min=0)] = 14,
    workers: Annotated[int, typer.Option(min=2)] = 3,
    released: Annotated[
        int, typer.Option(min=0, help="How many of the workers run the released code.")
    ] = 0,
    excuse: Annotated[bool, typer.Option(help="Excuse the known faults.")] = True,
    only: Annotated[
        list[str] | None, typer.Option(help=f"Only these faults, of: {', '.join(KINDS)}.")
    ] = None,
):
    """Run jobs on a replica set while workers and servers fail, and check the promises."""
    if unknown := set(only or ()) - set(KINDS):
        raise typer.BadParameter(f"{unknown.pop()!r} is none of: {', '.join(KINDS)}.")
    if released > workers or (released == workers and set(only or ()) == {"hung thread"}):
        raise typer.BadParameter("--released is too high for these workers and faults.")
    folder = Path(tempfile.mkdtemp(prefix="scheduler-chaos-"))
    typer.echo(f"Traces and workers' logs are in {folder}, and stay there if a check fails.")
    history, figures = experiment.run(
        folder,
        seed=seed,
        jobs=jobs,
        faults=faults,
        workers=workers,
        released=released,
        kinds=only or KINDS,
        excuse=excuse,
        tell=typer.echo,
    )
    for name, value in figures.items():
        typer.echo(f"{name}: {value}")
    found = checks.breaches(history)
    for check in checks.CHECKS:
        lines = found.get(check.__name__, [])
        verdict = f"FAILED {len(lines)} times" if lines else "ok"
        typer.echo(f"{check.__name__.replace('_', ' ')}: {verdict}")
        for line in lines[:5]:
            typer.echo(f"  {line}")
    if found:
        (folder / "faults.txt").write_text("\n".join(map(str, history.faults)))
        raise typer.Exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    typer.run(main)
