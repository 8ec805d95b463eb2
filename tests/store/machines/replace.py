"""Calls with `replace=True` and one key, for a job in any state."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from tests.store.machines.base import (
    OUTCOMES,
    Machine,
    attempts,
    delays,
    edits,
    moment,
    outcomes,
    retry_of,
)
from tests.store.model import KeyedJob


class ReplaceMachine(Machine):
    @initialize()
    def begin_with_a_call(self):
        self.calls, self.holder = 0, None
        self.call(0, 0, 3)

    @rule(delay=delays, priority=st.integers(0, 1), attempts=attempts)
    def replace(self, delay, priority, attempts):
        self.call(delay, priority, attempts)

    def call(self, delay, priority=0, attempts=3):
        """Return the number of the job that has the key."""
        self.calls += 1
        data, at, model = {"call": self.calls}, self.now + delay, self.holder
        options = {"priority": priority, "retry": retry_of(attempts)}
        job = self.app.schedule(moment(at), "b", data, key="key", replace=True, **options)
        assert job.created == (model is None or model.state == "gone")
        if job.created:
            model = self.holder = self.jobs[job.id] = KeyedJob("b", at)
        else:
            self.seen[f"replaced a {model.state} job"] += 1
            self.seen["replaced a cancel or removal"] += bool(model.wish)
        assert self.jobs[job.id] is model
        model.replace(at, data, priority, attempts)
        self.each_job_matches_its_model()
        return self.number_of(job.id)

    @rule(before=st.none() | edits, after=st.none() | edits, outcome=outcomes, during=st.booleans())
    def run_between_calls(self, before, after, outcome, during):
        """The holder has read the job before the call, and writes its outcome after it."""
        number = self.call(0)
        self.lock_by_id(number)
        if before:
            self.edit(number, before, 15)
        if during:
            number = self.call(15, 1, 1)
        if after:
            self.edit(number, after, 15)
        if self.working():
            self.finish(0, outcome)
        self.each_job_matches_its_model()
        self.call(0)

    @rule(outcomes=st.permutations(OUTCOMES), during=st.booleans())
    def call_around_each_outcome(self, outcomes, during):
        for outcome in outcomes:
            self.run_between_calls(None, None, outcome, during)

    def released(self, model, outcome, result=None):
        if isinstance(model, KeyedJob) and model.called_during_run and not model.wish:
            self.seen[f"one more run after: {outcome}"] += 1
        super().released(model, outcome, result)
