"""A schedule beside the one-off jobs."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from tests.store.machines.base import NAMES, Machine, attempts, retry_of
from tests.store.model import ModelJob

periods = st.sampled_from([30, 45])


class ScheduleMachine(Machine):
    @initialize(attempts=attempts, period=periods)
    def begin_with_due_work(self, attempts, period):
        self.declare(period)
        self.jump(period)
        self.add("b", 0, 0, attempts)
        self.lock_first(NAMES)

    @rule(period=periods)
    def declare(self, period):
        known = [id for id, job in self.jobs.items() if job.period and job.state != "gone"]
        job = self.app.every(period, "a", retry=retry_of(2))
        assert known == ([] if job.created else [job.id])
        fresh = ModelJob("a", self.now + period, max_attempts=2)
        self.jobs.setdefault(job.id, fresh).declare(period, self.now)
