"""Makes one update of many releases. The server spends more on an operation than on a document."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol, TypeVar

import bson
from pymongo import UpdateMany

from scheduler.model.codec import BSON
from scheduler.model.locked_job import LockedJob
from scheduler.store.change import MAX_RUNS, Change
from scheduler.store.mongo.driver import Document
from scheduler.store.query import chunks

_FEWEST = 3
# Together these keep an operation well under MongoDB's 16 MB.
_MAX_JOBS = 250
_MAX_BYTES = 20_000
_MAY_BE_LARGE = frozenset(("result", "checkpoint", "failReason"))


class Plan(Protocol):
    job: LockedJob
    change: Change


P = TypeVar("P", bound=Plan)


def combine(plans: Sequence[P]) -> tuple[list[UpdateMany], list[P]]:
    """Operations for the plans that are small and remove the same fields, and the other plans."""
    groups: defaultdict[tuple[object, ...], list[tuple[P, Document]]] = defaultdict(list)
    operations, alone = [], []
    for plan in plans:
        change = plan.change
        patch, removed = change.split()
        if change.run:
            patch["runs"] = [change.run]
        if change.delete or plan.job.fault or not _small(patch, change):
            alone.append(plan)
        else:
            groups[bool(change.run), *removed].append((plan, patch))
    for (has_run, *fields), group in groups.items():
        if len(group) < _FEWEST:
            alone += [plan for plan, _ in group]
        else:
            operations += [
                _update(some, bool(has_run), fields) for some in chunks(group, _MAX_JOBS)
            ]
    return operations, alone


def _small(patch: Document, change: Change) -> bool:
    plain = _MAY_BE_LARGE.isdisjoint(patch) and not (change.run and "logs" in change.run)
    return plain or len(bson.encode(patch, codec_options=BSON)) < _MAX_BYTES


def _update(
    group: Sequence[tuple[Plan, Document]], has_run: bool, removed: list[object]
) -> UpdateMany:
    jobs, patches = [plan.job for plan, _ in group], [patch for _, patch in group]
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
    return UpdateMany(guard, stages, hint="_id_")
