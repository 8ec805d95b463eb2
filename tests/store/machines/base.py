"""The rules that every machine has: adding, locking, releasing, rescuing and editing jobs."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import cycle

from bson import ObjectId
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from scheduler import Abort, Retry, Snooze
from scheduler.blocking import run_blocking
from scheduler.model.clock import Clock
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Interrupted, Report, Stop, Succeeded
from scheduler.model.retry import judge, judge_loss
from scheduler.store import fetch, lock, release, renew, rescue
from scheduler.store.alike import find_alike
from scheduler.store.release import Completion
from tests.store.model import LIFETIME, LOSS_DELAY, MAX_LOSSES, RETRY_DELAY, SNOOZE, ModelJob

# Far ahead, so that the server's own expiry removes nothing.
START = datetime(2200, 1, 1, tzinfo=UTC)
CLAIM = lock.Claim("worker", timedelta(seconds=LIFETIME))
NAMES = ["a", "b"]
ERRORS = {"failed": ValueError("no"), "aborted": Abort("no"), "snoozed": Snooze(SNOOZE)}
OUTCOMES = ["succeeded", *ERRORS, "interrupted", "unstarted"]
EDITS = ["cancel", "retry", "reschedule", "disable", "enable", "remove", "update"]

picks = st.integers(0, 11)
outcomes = st.sampled_from(OUTCOMES)
edits = st.sampled_from(EDITS)
delays = st.sampled_from([0, 15, 100])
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
    silent: bool
    """Whether it returns nothing, so that it may share one plain write with others."""
    completion: Completion | None = None
    """Its outcome, once it has tried to write one."""

    @property
    def result(self):
        """Differs for each run, so that a result in the wrong job shows."""
        return None if self.silent else f"{self.job.id} {self.job.token}"

    def is_among(self, releases):
        return any((one.job.id, one.job.token) == (self.job.id, self.job.token) for one in releases)


class Machine(RuleBasedStateMachine):
    """Makes each change in the store and in the model, and counts in `seen` what it has reached.

    A rule's `number` picks a job or a holder, and 0 is the newest.
    """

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
        return [holder for holder in self.holders if holder.completion is None]

    def number_of(self, id):
        return list(self.jobs)[::-1].index(str(id))

    def in_order(self, ids):
        return sorted(ids, key=lambda id: (-self.jobs[id].priority, self.jobs[id].due, id))

    def lockable(self, names):
        return self.in_order(
            id for id, job in self.jobs.items() if job.name in names and job.lockable(self.now)
        )

    def candidate(self, id):
        return fetch.Candidate(0, START, ObjectId(id), self.jobs[id].name, self.jobs[id].losses)

    @rule(name=st.sampled_from(NAMES), delay=delays, priority=st.integers(0, 1), attempts=attempts)
    def add(self, name, delay, priority, attempts):
        at = self.now + delay
        job = self.app.schedule(moment(at), name, priority=priority, retry=retry_of(attempts))
        self.jobs[job.id] = ModelJob(name, at, priority, attempts)

    @rule(seconds=st.sampled_from([1, RETRY_DELAY, 30, LIFETIME, LIFETIME + 1, 200]))
    def jump(self, seconds):
        self.clock.elapsed += seconds

    @rule(names=st.sampled_from([NAMES, ["a"], ["b"]]))
    def lock_first(self, names):
        first = [
            fetch.candidate(row) for row in run_blocking(fetch.first_due(self.store, names, 1))
        ]
        jobs = (
            run_blocking(lock.lock_many(self.store, first, ObjectId(), CLAIM, 30)) if first else []
        )
        self.locked(jobs, self.lockable(names)[:1])

    @rule(number=picks)
    def lock_by_id(self, number):
        id = pick(self.jobs, number)
        jobs = run_blocking(lock.lock_one(self.store, self.candidate(id), ObjectId(), CLAIM, 30))
        self.locked(jobs, [id] if self.jobs[id].lockable(self.now) else [])

    @rule(name=st.sampled_from(NAMES))
    def lock_all(self, name):
        """One write for all of a name's jobs, of which only some can be locked."""
        if jobs := [self.candidate(id) for id, job in self.jobs.items() if job.name == name]:
            expected = self.lockable([name])
            won = run_blocking(lock.lock_many(self.store, jobs, ObjectId(), CLAIM, 30))
            self.locked(sorted(won, key=lambda job: fetch.candidate(job.document)), expected)
            self.seen["lock of some jobs of a batch"] += 1 < len(expected) < len(jobs)

    def locked(self, jobs, expected, place=None):
        assert [str(job.id) for job in jobs] == expected
        for job in jobs:
            model = self.model(job)
            model.lock(job.token, self.now, place)
            assert job.data == model.data
            assert (job.attempt, job.losses) == (model.attempts + 1, model.losses)
            assert job.scheduled_at == moment(model.stands_for)
            self.holders.append(Holder(job, silent=len(self.jobs) % 2 == 0))

    @precondition(working)
    @rule(number=picks, outcome=outcomes)
    def finish(self, number, outcome):
        """By the holder of the lock, or by one that has lost it."""
        self.finish_together({pick(self.working(), number): outcome})

    def finish_together(self, outcomes):
        """One release for these holders, each with its outcome."""
        now = self.clock.now()
        for holder, outcome in outcomes.items():
            job = holder.job
            if outcome in ERRORS:
                ended = judge(ERRORS[outcome], job.attempt, job.retry)
            elif outcome == "succeeded":
                ended = Succeeded(holder.result)
            else:
                ended = Interrupted(Stop.SHUTDOWN)
            report = Report(ended, None if outcome == "unstarted" else now, now)
            holder.completion = Completion(job, report, None)
        written, shared = self.write(outcomes)
        for holder, outcome in outcomes.items():
            model = self.model(holder.job)
            if self.holds(holder.job):
                assert holder in written
                self.seen["edited during its run"] += bool(model.wish)
                if holder in shared:
                    self.seen[f"shared update: {outcome}"] += 1
                    self.seen["shared update: edited job"] += bool(model.wish or model.moved_to)
                    self.seen["shared update: freed a place"] += bool(model.place)
                self.released(model, outcome, holder.result)
            elif outcome != "unstarted":
                assert holder not in written
                self.seen[f"stale write to a {model.state} job"] += 1
                self.seen[f"shared update: stale write to a {model.state} job"] += holder in shared

    def write(self, holders):
        """Return the holders whose completions count as written, and those that shared an update.

        The second list only shows what the search has reached. The model does not depend on it.
        """
        completions = [holder.completion for holder in holders]
        plans = [release.plan_for(one, self.clock.now()) for one in completions]
        _, alone = release.combine_releases(plans)
        for group in find_alike(completions)[0]:
            holding = [self.holds(one.job) for one in group.runs]
            self.seen["plain write"] += all(holding)
            self.seen["plain write: some locks are lost"] += any(holding) and not all(holding)
            self.seen["plain write: edited job"] += any(self.model(r.job).edits for r in group.runs)
        written = run_blocking(release.release(self.store, completions))
        return (
            [holder for holder in holders if holder.is_among(written)],
            [holder for holder in holders if not holder.is_among(alone)],
        )

    def released(self, model, outcome, result=None):
        self.seen[outcome] += 1
        model.release(outcome, self.now, result)

    @rule(
        usual=outcomes,
        others=st.lists(outcomes, max_size=2),
        events=st.permutations(["taken", "rescued", *EDITS]),
    )
    def run_batch(self, usual, others, events):
        """Lock several jobs, let something happen to three, and finish all runs in one release.

        Most have the `usual` outcome, because only completions that are alike share an update.
        A job that is "taken" is rescued and then locked again.
        """
        planned = [usual] * 4 + others
        for _ in range(len(planned) - len(self.lockable(["b"]))):
            self.add("b", 0, 0, 3)
        self.lock_all("b")
        holders = self.working()[::-1]
        for holder, event in zip(holders, events[:3], strict=False):
            number = self.number_of(holder.job.id)
            if event in EDITS:
                self.edit(number, event, 15)
                continue
            self.lose_lock(holder)
            if event == "taken":
                self.lock_by_id(number)
        self.finish_together(dict(zip(holders, cycle(planned))))
        self.write_again(0, len(holders))

    def lose_lock(self, holder):
        """Its job is rescued, while the other holders keep their locks."""
        self.jump(LIFETIME + 1)
        self.renew_together([one.job for one in self.working() if one.job.id != holder.job.id])
        self.look_for_expired_locks()
        self.rescue()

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

    @rule(number=picks, edits=st.permutations(EDITS))
    def edit_in_every_way(self, number, edits):
        for edit in edits:
            self.edit(number, edit, 15)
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

    @precondition(lambda self: any(holder.completion for holder in self.holders))
    @rule(number=picks, count=st.sampled_from([1, 5]))
    def write_again(self, number, count):
        """As after a lost reply. It changes nothing, and learns whether the first one counted."""
        finished = [holder for holder in self.holders if holder.completion]
        holders = list(dict.fromkeys(pick(finished, number + n) for n in range(count)))
        written, shared = self.write(holders)
        for holder in holders:
            model = self.model(holder.job)
            if holder.completion.report.started_at and model.state != "gone":
                own = any(run[0] == holder.job.token and run[1] != "lost" for run in model.runs)
                assert (holder in written) == own
                self.seen["repeated write"] += own
                self.seen["shared update: repeated write"] += own and holder in shared

    @precondition(working)
    @rule(number=picks)
    def renew(self, number):
        self.renew_together([pick(self.working(), number).job])

    def renew_together(self, jobs):
        run_blocking(renew.renew(self.store.jobs, jobs, moment(self.now + LIFETIME)))
        standing = run_blocking(renew.standing(self.store.jobs, jobs))
        held = list(filter(self.holds, jobs))
        assert standing == {(job.id, job.token): self.model(job).must_stop for job in held}
        for job in held:
            self.model(job).expires = self.now + LIFETIME

    @rule()
    def look_for_expired_locks(self):
        jobs = run_blocking(rescue.expired(self.store, self.clock.now(), 100))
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
        run_blocking(release.release(self.store, completions, expired_by=moment(then)))
        for job in jobs:
            if self.holds(job) and self.model(job).expires < then:
                self.seen["last loss"] += job.losses + 1 == MAX_LOSSES
                self.released(self.model(job), "lost")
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
        model = self.jobs[id]
        changes = {"data": {"edits": model.edits}, "priority": 1 - model.priority}
        sent = {"reschedule": [moment(at)], "update": [changes]}.get(edit, [])
        changed = self.send_edit(edit, *sent, id=id)
        arguments = {"reschedule": [at], "retry": [self.now]}.get(edit, sent)
        assert changed == getattr(model, edit)(*arguments)
        if changed:
            self.seen[edit] += 1
            self.seen[f"{edit} of a {model.state} job"] += 1
            self.seen[f"{edit} of a blocked job"] += bool(model.blocked_by)
            model.note_edit()

    def send_edit(self, edit, *arguments, **selector):
        return getattr(self.app, edit)(*arguments, **selector)

    def stored_jobs(self):
        return self.app.jobs()

    @invariant()
    def each_job_matches_its_model(self):
        assert {
            job.id: {
                "state": job.state,
                "data": job.data,
                "priority": job.priority,
                "next": job.next_run_at,
                "attempt": job.attempt,
                "disabled": job.disabled,
                "locked": job.worker is not None,
                "result": job.result,
                "failing": job.error is not None,
                "runs": [(run.outcome, run.scheduled_at) for run in job.runs],
            }
            for job in self.stored_jobs()
        } == {
            id: {
                "state": "waiting" if job.blocked_by else job.state,
                "data": job.data,
                "priority": job.priority,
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
