"""Jobs that run after others. Any number of changes can come before `resolve` passes them on."""

import asyncio
from functools import partial

import pytest
from bson import ObjectId
from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from scheduler import InvalidArguments
from scheduler.blocking import run_blocking
from scheduler.store import definitions, dependencies
from tests.store.machines.base import (
    EDITS,
    Machine,
    attempts,
    delays,
    moment,
    pick,
    picks,
    retry_of,
)
from tests.store.model import Child

# What happens to a parent, in order.
stories = st.sampled_from(
    [
        ("succeeded",),
        ("succeeded", "remove"),
        ("aborted", "retry", "succeeded"),
        ("cancel", "retry", "aborted"),
        ("cancel",),
        ("aborted", "retry", "remove"),
        ("remove",),
    ]
)
# For each change in a story, whether a `resolve` follows it at once.
resolves = st.sampled_from([(True, True), (True, False), (False, True), (False, False)])
conditions = st.sampled_from(["succeeded", "ended", "failed"])


class DependencyMachine(Machine):
    def __init__(self, app, store, collection, seen):
        super().__init__(app, store, collection, seen)
        self.client = collection.database.client
        self.parents = set()
        """The ids of stored jobs that have had a child."""

    def send_edit(self, edit, *arguments, **selector):
        """In a transaction, because the call then leaves all resolving to the workers."""
        with self.client.start_session() as session, session.start_transaction():
            return super().send_edit(edit, *arguments, **selector, session=session)

    def stored_jobs(self):
        """A removed parent stays in the store until `resolve` has told its children."""
        removed = {id for id in self.parents if self.jobs[id].state == "gone"}
        return [job for job in super().stored_jobs() if job.id not in removed]

    @initialize(story=stories, resolved=resolves)
    def begin_with_a_chain(self, story, resolved):
        self.add_chain(story, resolved)

    @rule(
        numbers=st.lists(picks, min_size=1, max_size=3),
        delay=delays,
        attempts=attempts,
        run_if=conditions,
    )
    def add_child(self, numbers, delay, attempts, run_if="succeeded"):
        ids, at = [pick(self.jobs, number) for number in numbers], self.now + delay
        parents = [self.jobs[id] for id in ids]
        if any(parent.state == "gone" for parent in parents):
            with pytest.raises(InvalidArguments, match="no such job"):
                self.app.schedule(moment(at), "b", after=ids)
            self.seen["child of a removed job refused"] += 1
            return
        if any(isinstance(parent, Child) and parent.depends for parent in parents):
            # Such a parent may be about to leave `failed`, and either order would be right.
            run_if = "succeeded"
        job = self.app.schedule(moment(at), "b", after=ids, run_if=run_if, retry=retry_of(attempts))
        child = Child("b", at, max_attempts=attempts, parents=parents, run_if=run_if)
        self.jobs[job.id] = child
        child.resolve(self.now)
        assert job.state == child.state
        self.parents.update(ids)
        self.seen[f"new child is {child.state}"] += 1

    @rule()
    def resolve(self):
        woken, queued, reported, ended = set(), set(), [], set()
        keep = partial(definitions.keep_of, self.store, {}, None)
        resolver = dependencies.Resolver(lambda *due: woken.add(due), keep, reported.append)
        run_blocking(dependencies.resolve(self.store, resolver))
        # A parent is older than its children, so one pass reaches all descendants.
        for id, child in self.jobs.items():
            if isinstance(child, Child):
                before = child.state
                child.resolve(self.now)
                if child.state != before:
                    self.count_change(child, before)
                    if child.state == "queued":
                        queued.add((child.name, moment(child.due)))
                    elif not child.unfinished:
                        ended.add(id)
        assert woken == queued
        assert ended <= {str(job["_id"]) for job in reported}
        self.parents = {id for id in self.parents if self.jobs[id].state != "gone"}

    @rule()
    def queue_children(self):
        """The shortcut, at any time after the parents' success."""
        done = [id for id in self.parents if self.jobs[id].state == "succeeded"]
        found = asyncio.run(dependencies.queue_children(self.store, list(map(ObjectId, done))))
        reported = {str(job.id) for job in found}
        for id, child in self.jobs.items():
            if isinstance(child, Child) and child.state == "waiting":
                # A parent that succeeded and is gone may still be in the stored list, or not.
                states = [parent.state for parent in child.parents]
                if (states == ["succeeded"] and child.run_if != "failed") or id in reported:
                    child.resolve(self.now)
                    assert (child.state, id in reported) == ("queued", True)
                    self.seen["child queued by the shortcut"] += 1

    def count_change(self, child, before):
        change = f"child {before} -> {child.state}"
        self.seen[change] += 1
        self.seen[f"{change}: run_if {child.run_if}"] += 1
        for parent in child.parents:
            if child.state == "queued" or not parent.has_succeeded:
                self.seen[f"{change}: parent is {parent.state}"] += 1
            self.seen[f"{change}: by a grandparent"] += isinstance(parent, Child) and parent.depends

    @rule(story=stories, resolved=resolves)
    def add_chain(self, story, resolved):
        """A parent, a child and a grandchild, and one more child after the parent's story."""
        self.add("b", 0, 0, 1)
        self.add_child([0], 0, 1)
        self.add_child([0], 15, 3)
        self.change_a_job(2, story, resolved)
        self.add_child([2], 0, 1)

    @rule(story=stories, resolved=resolves)
    def add_callbacks(self, story, resolved):
        """A parent with a child for each `run_if` that outlasts a failure."""
        self.add("b", 0, 0, 1)
        self.add_child([0], 0, 1, "ended")
        self.add_child([1], 0, 1, "failed")
        self.change_a_job(2, story, resolved)

    @rule(run_if=conditions)
    def take_the_shortcut(self, run_if):
        self.add("b", 0, 0, 1)
        self.add_child([0], 0, 1, run_if)
        self.run_when_due(1, [(None, "succeeded")])
        self.queue_children()

    @rule(number=picks, story=stories, resolved=resolves)
    def change_a_job(self, number, story, resolved):
        """Several changes to one job, with or without a `resolve` after each."""
        for change, resolve in zip(story, [*resolved, True], strict=False):
            if change in EDITS:
                self.edit(number, change, 0)
            else:
                self.run_when_due(number, [(None, change)])
            if resolve:
                self.resolve()
            self.each_job_matches_its_model()
        self.resolve()
