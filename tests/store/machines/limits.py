"""Places under a `global_limit`, and jobs that are blocked behind a key."""

from itertools import count, zip_longest
from types import SimpleNamespace

from bson import ObjectId
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from scheduler import Limit
from scheduler.blocking import run_blocking
from scheduler.model.limits import read_limits
from scheduler.store import limits, lock
from scheduler.store.fetch import Ticket
from tests.store.machines.base import CLAIM, EDITS, NAMES, OUTCOMES, delays, edits, pick, picks
from tests.store.machines.schedules import ScheduleMachine

# The store takes a job's key from its caller, so any job can have any of these.
KEYS = ["team=1", "user=1", "user=2"]

keys = st.sampled_from(KEYS)
pers = st.sampled_from(["user", "team", None])
places = st.tuples(keys, st.integers(0, 1))


class LimitMachine(ScheduleMachine):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.readings = {}
        """For each job, what a worker last read of it, and how many edits it had by then."""

    def taken(self, name):
        return {job.place for job in self.jobs.values() if job.name == name and job.place}

    def blocked(self, name, key):
        return self.in_order(
            id for id, job in self.jobs.items() if (job.name, job.blocked_by) == (name, key)
        )

    @initialize(key=keys, per=pers, then=st.permutations(EDITS))
    def begin_with_a_blocked_job(self, key, per, then):
        self.block_a_new_job(key, per, then, 0)
        self.compete_for_a_place((key, 1), None)
        self.block("b", [key])
        self.lock_by_id(0)

    @rule(name=st.sampled_from(NAMES))
    def read_jobs(self, name):
        keys = dict.fromkeys(KEYS, 1000)
        queued, blocked, any_blocked = run_blocking(
            limits.first_jobs(self.store, name, "n", 1000, keys)
        )
        found = queued + blocked
        expected = self.lockable([name]) + [id for key in KEYS for id in self.blocked(name, key)]
        assert any_blocked == bool(blocked)
        assert [str(job.candidate.id) for job in found] == expected
        for id, job in zip(expected, found, strict=True):
            assert job.lane == self.jobs[id].blocked_by
            self.readings[id] = job, self.jobs[id].edits

    @precondition(lambda self: self.readings)
    @rule(number=picks, place=places)
    def lock_as_last_read(self, number, place):
        """The job may have been edited since, and the place may be taken."""
        self.lock_with_ticket(pick(self.readings, number), place)

    def lock_with_ticket(self, id, place):
        model, (job, edits_then) = self.jobs[id], self.readings[id]
        candidate = job.candidate._replace(ticket=Ticket(limits.place(*place), job.rev))
        jobs = run_blocking(lock.lock_one(self.store, candidate, ObjectId(), CLAIM, 30))
        expected = []
        if not model.lockable(self.now, with_ticket=True):
            self.seen["ticket for a job that is not due"] += 1
        elif model.edits != edits_then:
            self.seen["ticket from before an edit"] += 1
        elif place in self.taken(model.name):
            self.seen["ticket for a taken place"] += 1
        else:
            self.seen["ticket for a blocked job"] += bool(model.blocked_by)
            expected = [id]
        self.locked(jobs, expected, place)

    @rule(number=picks)
    def lock_by_id(self, number):
        """With a free place, so that the inherited rules release jobs that have one."""
        id = pick(self.jobs, number)
        name = self.jobs[id].name
        self.read_jobs(name)
        if id in self.readings:
            free = next(n for n in count() if (KEYS[0], n) not in self.taken(name))
            self.lock_with_ticket(id, (KEYS[0], free))

    @rule(name=st.sampled_from(NAMES))
    def lock_all(self, name):
        """A job with a place is always locked alone, but may be released with others."""
        for id in self.lockable([name]):
            self.lock_by_id(self.number_of(id))

    @rule(outcomes=st.permutations(OUTCOMES))
    def free_places(self, outcomes):
        for edit, outcome in zip_longest(["cancel", "remove"], outcomes):
            self.add("b", 0, 0, 3)
            self.run_when_due(0, [(edit, outcome)])
            self.places_and_blocked_keys_match_the_model()

    @rule(place=places, edit=st.none() | edits)
    def compete_for_a_place(self, place, edit):
        """Two new jobs get tickets for one place, and the first may be edited before its lock."""
        self.add("b", 0, 0, 3)
        self.add("b", 0, 0, 3)
        self.read_jobs("b")
        if edit:
            self.edit(1, edit, 0)
        for number in (1, 0):
            self.lock_with_ticket(pick(self.jobs, number), place)

    @rule(name=st.sampled_from(NAMES), keys=st.lists(keys, min_size=1, max_size=3))
    def block(self, name, keys):
        """Try it on a name's newest jobs, whatever their state."""
        ids = [id for id, job in reversed(self.jobs.items()) if job.name == name]
        chosen = dict(zip(ids, keys, strict=False))
        run_blocking(
            limits.block(self.store, name, {ObjectId(id): key for id, key in chosen.items()})
        )
        for id, key in chosen.items():
            if self.jobs[id].lockable(self.now):
                self.jobs[id].blocked_by = key
            else:
                self.seen["too late to block"] += 1

    @rule(key=keys, per=pers, then=st.permutations(EDITS), delay=delays)
    def block_a_new_job(self, key, per, then, delay):
        """Block it again before each change, and at last try a ticket from before the changes."""
        self.add("b", 0, 0, 3)
        self.block("b", [key])
        self.read_jobs("b")
        self.deploy(per)
        for edit in then[:3]:
            self.block("b", [key])
            self.edit(0, edit, delay)
            self.each_job_matches_its_model()
        self.lock_with_ticket(pick(self.jobs, 0), (key, 0))

    @rule(per=pers)
    def deploy(self, per):
        """A worker starts whose definition of "b" has this `per`. It does not define "a"."""
        spec = SimpleNamespace(name="b", limits=read_limits(Limit(1, per), None))
        run_blocking(limits.unblock_after_deploy(self.store, [spec]))
        for job in self.jobs.values():
            if job.name == "b" and job.blocked_by:
                if job.blocked_by.partition("=")[0] == per:
                    self.seen["still blocked after a deploy"] += 1
                else:
                    self.seen["unblocked by a deploy"] += 1
                    job.blocked_by = None

    def released(self, model, outcome, result=None):
        self.seen[f"place freed: {outcome}"] += bool(model.place)
        self.seen[f"place freed: job is {model.wish}"] += bool(model.place and model.wish)
        super().released(model, outcome, result)

    @invariant()
    def places_and_blocked_keys_match_the_model(self):
        for name in NAMES:
            stored = run_blocking(limits.taken_places(self.store, name))
            assert {(key, place) for key in stored for place in stored[key]} == {
                (key, limits.place(key, number)) for key, number in self.taken(name)
            }
            assert run_blocking(anext(limits.blocked_keys(self.store, name))) == {
                key for key in KEYS if self.blocked(name, key)
            }
