"""Makes one update of many releases. The server spends more on an operation than on a document."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import bson
from pymongo import UpdateMany

from scheduler.codec import BSON
from scheduler.locked import LockedJob
from scheduler.store.change import MAX_RUNS, Change
from scheduler.store.driver import Document

# Together these keep an operation well under MongoDB's 16 MB.
_MAX_JOBS = 250
_MAX_BYTES = 20_000
_MAY_BE_LARGE = frozenset(("result", "checkpoint", "failReason"))


class Combined(NamedTuple):
    positions: list[int]
    operation: UpdateMany


def combine(releases: Sequence[tuple[LockedJob, Change] | None]) -> list[Combined]:
    """Operations for those of `releases` that are small and remove the same fields."""
    groups: defaultdict[tuple[object, ...], list[tuple[int, LockedJob, Document]]] = defaultdict(
        list
    )
    for position, release in enumerate(releases):
        if release:
            job, change = release
            patch, removed = change.split()
            if change.run:
                patch["runs"] = [change.run]
            if _small(patch, change):
                groups[bool(change.run), *removed].append((position, job, patch))
    return [
        _combined(group[start : start + _MAX_JOBS], bool(has_run), removed)
        for (has_run, *removed), group in groups.items()
        if len(group) > 2
        for start in range(0, len(group), _MAX_JOBS)
    ]


def _small(patch: Document, change: Change) -> bool:
    plain = _MAY_BE_LARGE.isdisjoint(patch) and not (change.run and "logs" in change.run)
    return plain or len(bson.encode(patch, codec_options=BSON)) < _MAX_BYTES


def _combined(
    group: list[tuple[int, LockedJob, Document]], has_run: bool, removed: list[object]
) -> Combined:
    positions, jobs, patches = zip(*group, strict=True)
    ids = [job.id for job in jobs]

    def own(values: Sequence[object]) -> Document:
        # Without `$literal`, an update would build the array anew for each document.
        place = {"$indexOfArray": [{"$literal": ids}, "$_id"]}
        return {"$arrayElemAt": [{"$literal": values}, place]}

    guard = {
        "_id": {"$in": ids},
        "name": {"$in": list({job.name for job in jobs})},
        "$expr": {
            "$eq": [
                ["$lockToken", "$rev"],
                own([(job.token, job.document.get("rev")) for job in jobs]),
            ]
        },
    }
    parts: list[object] = ["$$ROOT", "$$patch"]
    if has_run:
        runs = {"$concatArrays": [{"$ifNull": ["$runs", []]}, "$$patch.runs"]}
        parts.append({"runs": {"$slice": [runs, -MAX_RUNS]}})
    merged = {"$let": {"vars": {"patch": own(patches)}, "in": {"$mergeObjects": parts}}}
    stages: list[Document] = [{"$replaceWith": merged}, {"$unset": removed}]
    return Combined(list(positions), UpdateMany(guard, stages, hint="_id_"))
