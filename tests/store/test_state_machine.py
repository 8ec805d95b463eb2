"""Drives the store's transitions in any order, and compares each job with its model."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from bson import ObjectId
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from scheduler import Abort, Retry, Snooze
from scheduler.model.clock import Clock
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Interrupted, Report, Stop, Succeeded
from scheduler.model.retry import judge, judge_loss
from scheduler.store import fetch, lock, release, renew
from scheduler.store.mongo.connections import Connections
from scheduler.store.mongo.driver import step
from scheduler.store.release import Completion
from tests.store.model import LIFETIME, LOSS_DELAY, MAX_LOSSES, RETRY_DELAY, SNOOZE, ModelJob

# Far ahead, so that the server's own expiry removes nothing.
START = datetime(2200, 1, 1, tzinfo=UTC)
CLAIM = lock.Claim("worker", timedelta(seconds=LIFETIME), timeout=30)
NAMES = ["a", "b"]
ERRORS = {"failed": ValueError("no"), "aborted": Abort("no"), "snoozed": Snooze(SNOOZE)}

picks = st.integers(0, 11)
outcomes = st.sampled_from(["succeeded", *ERRORS, "interrupted", "unstarted"])
edits = st.sampled_from(["cancel", "retry", "reschedule", "disable", "enable", "remove"])
delays = st.sampled_from([0, 15, 100])
periods = st.sampled_from([30, 45])
attempts = st.sampled_from([1, 3])


def moment(seconds):
    return START + timedelta(seconds=seconds)


def pick(items, number):
    """Counts from the newest."""
    return list(items)[-1 - number % len(items)]


def retry_of(attempts):
    return Retry(attempts, "constant", RETRY_DELAY, jitter=0)


class StillClock(Clock):
    elapsed = 0

    def now(self):
        return moment(self.elapsed)


@dataclass(eq=False)
class Holder:
    job: LockedJob
    ending: Completion | None = None
    """Its outcome, once it has tried to write one."""


class Machine(RuleBasedStateMachine):
    def __init__(self, app, store, collection, seen):
        super().__init__()
        self.app, self.clock, self.store, self.seen = app.sync, app.clock, store, seen
        collection.delete_many({})
        self.clock.elapsed = 0
        self.jobs = {}
        self.holders = []
        self.overdue = [], 0

    @property
    def now(self):
        return self.clock.elapsed

    def model(self, job):
        return self.jobs[str(job.id)]

    def holds(self, job):
        return self.model(job).token == job.token

    def working(self):
        return [holder for holder in self.holders if holder.ending is None]

    @initialize(attempts=attempts, period=periods)
    def begin_with_due_work(self, attempts, period):
        self.declare("a", period)
        self.jump(period)
        self.add("b", 0, 0, attempts)
        self.lock_first(NAMES)

    @rule(name=st.sampled_from(NAMES), delay=delays, priority=st.integers(0, 1), attempts=attempts)
    def add(self, name, delay, priority, attempts):
        at = self.now + delay
        job = self.app.schedule(moment(at), name, priority=priority, retry=retry_of(attempts))
        self.jobs[job.id] = ModelJob(name, at, priority, attempts)

    @rule(name=st.just("a"), period=periods)
    def declare(self, name, period):
        known = [id for id, job in self.jobs.items() if job.period and job.state != "gone"]
        job = self.app.every(period, name, retry=retry_of(2))
        assert known == ([] if job.created else [job.id])
        fresh = ModelJob(name, self.now + period, max_attempts=2)
        self.jobs.setdefault(job.id, fresh).declare(period, self.now)

    @rule(seconds=st.sampled_from([1, RETRY_DELAY, 30, LIFETIME, LIFETIME + 1, 200]))
    def jump(self, seconds):
        self.clock.elapsed += seconds

    @rule(names=st.sampled_from([NAMES, ["a"], ["b"]]))
    def lock_first(self, names):
        ready = sorted(
            (-job.priority, job.due, id)
            for id, job in self.jobs.items()
            if job.name in names and job.lockable(self.now)
        )
        first = [fetch.candidate(row) for row in step(fetch.first_due(self.store, names, 1))]
        jobs = step(lock.lock_many(self.store, first, ObjectId(), CLAIM)) if first else []
        self.locked(jobs, ready[0][-1] if ready else None)

    @rule(number=picks)
    def lock_by_id(self, number):
        id = pick(self.jobs, number)
        candidate = fetch.Candidate(0, START, ObjectId(id), self.jobs[id].name)
        jobs = step(lock.lock_one(self.store, candidate, ObjectId(), CLAIM))
        self.locked(jobs, id if self.jobs[id].lockable(self.now) else None)

    def locked(self, jobs, expected):
        assert [str(job.id) for job in jobs] == ([expected] if expected else [])
        for job in jobs:
            model = self.model(job)
            model.lock(job.token, self.now)
            assert (job.attempt, job.losses) == (model.attempts + 1, model.losses)
            assert job.scheduled_at == moment(model.stands_for)
            self.holders.append(Holder(job))

    @precondition(working)
    @rule(number=picks, outcome=outcomes)
    def finish(self, number, outcome):
        """By the holder of the lock, or by one that has lost it."""
        holder = pick(self.working(), number)
        job, now, nonce = holder.job, self.clock.now(), str(holder.job.token)
        if outcome in ERRORS:
            ended = judge(ERRORS[outcome], job.attempt, job.retry)
        else:
            ended = Succeeded(nonce) if outcome == "succeeded" else Interrupted(Stop.SHUTDOWN)
        holder.ending = Completion(
            job, Report(ended, None if outcome == "unstarted" else now, now), None
        )
        written = step(release.release(self.store, [holder.ending]))
        if self.holds(job):
            assert written
            self.seen[outcome] += 1
            self.seen["edited during its run"] += bool(self.model(job).wish)
            self.model(job).release(outcome, self.now, nonce)
        elif outcome != "unstarted":
            assert not written
            self.seen[f"stale write to a {self.model(job).state} job"] += 1

    @rule(
        number=picks, runs=st.lists(st.tuples(st.none() | edits, outcomes), min_size=1, max_size=4)
    )
    def run_when_due(self, number, runs):
        """Whole runs in one step, perhaps with an edit during each, so that jobs get far."""
        for edit, outcome in runs:
            self.wait_for(number)
            holders = len(self.holders)
            self.lock_by_id(number)
            if len(self.holders) == holders:
                return
            if edit:
                self.edit(number, edit, 15)
            self.finish(0, outcome)
            self.each_job_matches_its_model()

    @rule()
    def revive_all(self):
        for number, job in enumerate(reversed(self.jobs.values())):
            if job.failing or job.state == "cancelled":
                self.edit(number, "retry", 0)
            if job.disabled:
                self.edit(number, "enable", 0)

    def wait_for(self, number):
        self.clock.elapsed = max(self.now, pick(self.jobs.values(), number).due)

    @precondition(lambda self: any(holder.ending for holder in self.holders))
    @rule(number=picks)
    def write_again(self, number):
        """As after a lost reply. It changes nothing, and learns whether the first one counted."""
        holder = pick([holder for holder in self.holders if holder.ending], number)
        written = step(release.release(self.store, [holder.ending]))
        model = self.model(holder.job)
        if holder.ending.report.started_at and model.state != "gone":
            own = [run for run in model.runs if run[0] == holder.job.token and run[1] != "lost"]
            assert len(written) == len(own)
            self.seen["repeated write"] += len(own)

    @precondition(working)
    @rule(number=picks)
    def renew(self, number):
        job = pick(self.working(), number).job
        step(renew.renew(self.store.jobs, [job], moment(self.now + LIFETIME)))
        standing = step(renew.standing(self.store.jobs, [job]))
        model = self.model(job)
        assert standing == ({(job.id, job.token): bool(model.wish)} if self.holds(job) else {})
        if self.holds(job):
            model.expires = self.now + LIFETIME

    @rule()
    def look_for_expired_locks(self):
        jobs = step(release.expired(self.store, self.clock.now(), 100))
        assert {str(job.id) for job in jobs} == {
            id for id, job in self.jobs.items() if job.token and job.expires < self.now
        }
        self.overdue = jobs, self.now

    @precondition(lambda self: self.overdue[0])
    @rule()
    def rescue(self):
        """Of what was last seen to be expired, which may since have been renewed or released."""
        jobs, then = self.overdue
        now, completions = self.clock.now(), []
        for job in jobs:
            lost = judge_loss(job.losses, CLAIM.lifetime)
            if job.losses and lost.retry_in is not None:  # The real delay is random.
                lost = replace(lost, retry_in=timedelta(seconds=LOSS_DELAY))
            completions.append(Completion(job, Report(lost, now, now), None))
        step(release.release(self.store, completions, expired_by=moment(then)))
        for job in jobs:
            if self.holds(job) and self.model(job).expires < then:
                self.seen["last loss"] += job.losses + 1 == MAX_LOSSES
                self.model(job).release("lost", self.now)
            else:
                self.seen["late rescue"] += 1

    @rule(number=picks, times=st.sampled_from([1, 2, MAX_LOSSES]), renewed=st.booleans())
    def lose_locks(self, number, times, renewed):
        for _ in range(times):
            self.wait_for(number)
            self.lock_by_id(number)
            self.jump(LIFETIME + 1)
            self.look_for_expired_locks()
            if renewed and self.working():
                self.renew(0)
            self.rescue()

    @rule(number=picks, outcome=outcomes, taken=st.booleans())
    def freeze_and_thaw(self, number, outcome, taken):
        self.lose_locks(number, 1, renewed=False)
        frozen = self.working()[-1:]
        if taken:
            self.wait_for(number)
            self.lock_by_id(number)
        for holder in frozen:
            self.finish(self.working()[::-1].index(holder), outcome)

    @rule(number=picks, edit=edits, delay=delays)
    def edit(self, number, edit, delay):
        id, at = pick(self.jobs, number), self.now + delay
        call, expect = getattr(self.app, edit), getattr(self.jobs[id], edit)
        if edit == "reschedule":
            changed, expected = call(moment(at), id=id), expect(at)
        else:
            changed, expected = call(id=id), expect(self.now) if edit == "retry" else expect()
        assert changed == expected
        self.seen[edit] += changed

    @invariant()
    def each_job_matches_its_model(self):
        assert {
            job.id: {
                "state": job.state,
                "next": job.next_run_at,
                "attempt": job.attempt,
                "disabled": job.disabled,
                "locked": job.worker is not None,
                "result": job.result,
                "failing": job.error is not None,
                "runs": [(run.outcome, run.scheduled_at) for run in job.runs],
            }
            for job in self.app.jobs()
        } == {
            id: {
                "state": job.state,
                "next": moment(job.due) if job.unfinished else None,
                "attempt": job.attempts + (job.state == "running"),
                "disabled": job.disabled,
                "locked": job.token is not None,
                "result": job.result,
                "failing": job.failing,
                "runs": [(outcome, moment(at)) for _, outcome, at in job.runs],
            }
            for id, job in self.jobs.items()
            if job.state != "gone"
        }


def test_any_order_of_transitions_leaves_what_the_model_says(make_app, db):
    app, seen = make_app(clock=StillClock()), Counter()
    connections = Connections(app.settings, app.clock)
    store = step(connections.store(blocking=True))
    try:
        run_state_machine_as_test(
            lambda: Machine(app, store, db.jobs, seen),
            settings=settings(
                max_examples=70,
                stateful_step_count=40,
                derandomize=True,
                database=None,
                deadline=None,
                phases=[Phase.generate],  # Shrinking against a real server takes many minutes.
                suppress_health_check=list(HealthCheck),
            ),
        )
    finally:
        step(connections.close(blocking=True))
    print(dict(seen))
    # The search is worth only what it reaches.
    assert set(+seen) >= {
        *("succeeded", *ERRORS, "interrupted", "unstarted", "last loss", "late rescue"),
        *("cancel", "remove", "disable", "enable", "reschedule", "retry"),
        *(
            "edited during its run",
            "repeated write",
            "stale write to a queued job",
            "stale write to a running job",
        ),
    }
