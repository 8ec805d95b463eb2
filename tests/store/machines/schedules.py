"""A schedule beside the one-off jobs."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from tests.store.machines.base import NAMES, Machine, attempts, retry_of
from tests.store.model import MAX_LOSSES, ModelJob

periods = st.sampled_from([30, 45])


class ScheduleMachine(Machine):
    @initialize(attempts=attempts, period=periods)
    def begin_with_due_work(self, attempts, period):
        self.declare(period)
        self.jump(period)
        self.add("b", 0, 0, attempts)
        self.lock_first(NAMES)

    @rule(outcome=st.sampled_from(["succeeded", "aborted"]), lose_one=st.booleans())
    def run_new_jobs_together(self, outcome, lose_one):
        """With no result and no edit, so that successes share one plain write."""
        for _ in range(2):
            self.add("b", 0, 0, 1)
        self.lock_all("b")
        holders = self.working()
        for holder in holders:
            holder.silent = True
        if lose_one:
            self.lose_lock(holders[-1])
        self.finish_together(dict.fromkeys(holders, outcome))
        self.each_job_matches_its_model()
        self.edit(1, "update", 15)

    @rule()
    def add_a_poison_job(self):
        self.add("a", 0, 0, 1)
        self.lose_locks(0, MAX_LOSSES, renewed=False)

    @rule(period=periods)
    def declare(self, period):
        known = [id for id, job in self.jobs.items() if job.period and job.state != "gone"]
        job = self.app.every(period, "a", retry=retry_of(2))
        assert known == ([] if job.created else [job.id])
        fresh = ModelJob("a", self.now + period, max_attempts=2)
        self.jobs.setdefault(job.id, fresh).declare(period, self.now)
