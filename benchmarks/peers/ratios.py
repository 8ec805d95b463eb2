"""Compares the rates of one run, since ratios carry over to other machines better than rates."""

from benchmarks.peers import contenders as who
from benchmarks.peers.chart import Results
from benchmarks.peers.stores import TITLES
from benchmarks.servers import KINDS

_MONGODB_PEERS = [one for one in who.CONTENDERS if one.role == "peer" and one.servers == KINDS]

RATIOS = {
    "batch_lock / PgQueuer": (who.BATCH, [who.PGQUEUER]),
    "batch_lock / durable BullMQ": (who.BATCH, [who.DURABLE_BULLMQ]),
    "batch_lock / bare batches": (who.BATCH, [who.BARE_BATCH]),
    "bulk, keep=0 / bare batches, deleting": (who.BULK, [who.BARE_DELETE]),
    "batch_lock, 4 workers / 1": (who.FOUR, [who.BATCH]),
    "default / fastest MongoDB peer": (who.DEFAULT, _MONGODB_PEERS),
}
"""By label: a contender, and those with whose fastest it is compared."""


def show(results: Results) -> None:
    """Print each ratio of which every side has run."""

    def rate(one: who.Contender, kind: str) -> float:
        rows = results.get(TITLES[kind if kind in one.servers else one.servers[0]], [])
        return next((result.rate for contender, result in rows if contender is one), 0)

    def ratio(ours: who.Contender, others: list[who.Contender], kind: str) -> str:
        own, theirs = rate(ours, kind), [rate(other, kind) for other in others]
        return f"{own / max(theirs):.2f}" if own and all(theirs) else ""

    rows = {label: [ratio(*sides, kind) for kind in KINDS] for label, sides in RATIOS.items()}
    if known := {f"  {label}": cells for label, cells in rows.items() if any(cells)}:
        print()
        for label, cells in {"Ratios": list(KINDS), **known}.items():
            print(f"{label:<52}" + "".join(f"{cell:>13}" for cell in cells))
