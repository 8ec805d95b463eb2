"""Runs each measure in turns with its baseline, and prints the medians."""

import argparse
from statistics import median

from benchmarks import (
    distance,
    drain,
    enqueue,
    fair,
    features,
    fleet,
    limits,
    recurring,
    scale,
    wide,
)
from benchmarks.servers import KINDS, SHARDED, server

SUITES = {
    "drain": drain,
    "enqueue": enqueue,
    "recurring": recurring,
    "limits": limits,
    "fair": fair,
    "scale": scale,
    "fleet": fleet,
    "wide": wide,
    "features": features,
    "distance": distance,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", choices=SUITES, action="append", help="default: all")
    parser.add_argument(
        "--server", choices=[*KINDS, SHARDED], action="append", help=f"default: {', '.join(KINDS)}"
    )
    parser.add_argument("--jobs", type=int, default=25_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="the measures with this in their name")
    parser.add_argument(
        "--round-trip", type=float, default=0, metavar="MS", help="delay each call by this much"
    )
    args = parser.parse_args()
    print(f"{'measure':<40}{'server':<14}{'ours/s':>10}{'baseline/s':>12}{'ratio':>8}")
    for kind in args.server or KINDS:
        for suite in args.suite or SUITES:
            with server(kind, args.round_trip / 1000) as url:
                for name, pair in SUITES[suite].measures(url, args.jobs).items():
                    if args.only not in name:
                        continue
                    turns = [[measure() for measure in pair] for _ in range(args.runs)]
                    ours, baseline = map(median, zip(*turns, strict=True))
                    row = f"{name:<40}{kind:<14}{ours:>10,.0f}{baseline:>12,.0f}"
                    print(f"{row}{ours / baseline:>8.2f}", flush=True)


if __name__ == "__main__":
    main()
