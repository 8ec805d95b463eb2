"""Drains a backlog of no-op jobs with each contender in turn, then times workflows' steps."""

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.peers import ratios, workflows
from benchmarks.peers.chart import CAPPED, Results, chart, figure
from benchmarks.peers.contenders import CONTENDERS, Contender
from benchmarks.peers.race import Result, middle, race
from benchmarks.peers.stores import TITLES, store


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add("--server", choices=TITLES, action="append", help="default: all")
    add("--jobs", type=positive, default=25_000, help="the fast ones get four times as many")
    add("--runs", type=positive, default=3)
    add("--only", action="append", help="the contenders with this in their name")
    add("--cap", type=positive, default=15, help="seconds for one run of a peer; default: 15")
    add("--chart", type=Path, metavar="FILE.svg")
    add("--part", choices=("jobs", "steps"), help="default: both, or jobs with --only or --server")
    args = parser.parse_args()
    results = {} if args.part == "steps" else _drain(parser, args)
    if args.part == "steps" or not (args.part or args.only or args.server):
        workflows.compare(args.runs)
    ratios.show(results)


def _drain(parser: argparse.ArgumentParser, args: argparse.Namespace) -> Results:
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"There is no folder {args.chart.parent} for the chart.")
    chosen = _choose(args.only or [""])
    fields = {
        kind: field
        for kind in args.server or TITLES
        if (field := [one for one in chosen if kind in one.servers])
    }
    if not fields:
        names = "; ".join(f"{one.name} on {' or '.join(one.servers)}" for one in CONTENDERS)
        parser.error(f"No contender fits --only and --server. There are: {names}.")
    commands = {one.name: one.install() for field in fields.values() for one in field}

    results: Results = {}
    for kind, field in fields.items():
        rows = results[TITLES[kind]] = []
        print(f"\n{TITLES[kind]:<52}{'jobs':>9}{'jobs/s':>9}{'MB':>6}  each run", flush=True)
        for one, runs in zip(field, _in_turns(kind, field, commands, args), strict=True):
            result = middle(runs)
            rows.append((one, result))
            row = f"  {one.name:<50}{args.jobs * one.scale:>9,}{figure(result):>9}"
            print(f"{row}{result.megabytes:>6.0f}  {'  '.join(map(figure, runs))}", flush=True)
    if any(result.capped for rows in results.values() for _, result in rows):
        print(f"\n{CAPPED}")
    if args.chart:
        args.chart.write_text(chart(results), encoding="utf-8")
    return results


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def _choose(words: list[str]) -> list[Contender]:
    chosen = [one for one in CONTENDERS if any(word.lower() in one.name.lower() for word in words)]
    on_node = [one.name for one in chosen if one.needs_node]
    if on_node and not (shutil.which("node") and shutil.which("npm")):
        print(f"Skipping {' and '.join(on_node)}: put node and npm on PATH.", file=sys.stderr)
        return [one for one in chosen if not one.needs_node]
    return chosen


def _in_turns(
    kind: str,
    field: list[Contender],
    commands: dict[str, list[str | Path]],
    args: argparse.Namespace,
) -> list[list[Result]]:
    """Each contender's runs. Taking turns spreads the machine's changing load over all."""
    runs: list[list[Result]] = [[] for _ in field]
    with store(kind) as server:
        for _ in range(args.runs):
            for one, its_runs in zip(field, runs, strict=True):
                cap = args.cap if one.role == "peer" else None
                its_runs.append(race(one, commands[one.name], server, args.jobs * one.scale, cap))
    return runs


if __name__ == "__main__":
    main()
