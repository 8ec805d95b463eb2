"""Debounced calls with one key, for a job in any state."""

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from scheduler import Debounce
from tests.store.machines.base import OUTCOMES, Machine, edits, outcomes, retry_of
from tests.store.model import WAIT, DebouncedJob

pauses = st.sampled_from([0, WAIT - 5, WAIT])
bursts = st.lists(pauses, min_size=1, max_size=3)


class DebounceMachine(Machine):
    @initialize(max_wait=st.sampled_from([None, WAIT + 10]), leading=st.booleans())
    def begin_with_a_call(self, max_wait, leading):
        self.options = {"max_wait": max_wait, "leading": leading}
        self.same_key = []
        self.calls = 0
        self.call(0)

    @rule(pauses=bursts)
    def burst(self, pauses):
        for pause in pauses:
            self.call(pause)

    def call(self, pause):
        """Return the id of the job that serves the call."""
        self.jump(pause)
        self.calls += 1
        data, debounce = {"call": self.calls}, Debounce("key", WAIT, **self.options)
        job = self.app.now("b", data, debounce=debounce, retry=retry_of(2))
        holder = next((one for one in self.same_key if one.unfinished), None)
        assert job.created == (holder is None)
        if holder:
            assert self.jobs[job.id] is holder
            self.seen[f"call for a {holder.state} job"] += 1
            self.seen["call between attempts"] += holder.state == "queued" and holder.attempts > 0
            self.seen["call replaces a cancel or removal"] += bool(holder.wish)
            holder.call(self.now, data)
            self.seen["call for an overdue job"] += holder.due < self.now and not holder.token
            self.seen["call cut short by max_wait"] += self.now < holder.due < self.now + WAIT
        else:
            if self.same_key:
                self.seen[f"call after a {self.same_key[-1].state} job"] += 1
            model = DebouncedJob("b", 0, max_attempts=2, same_key=self.same_key, **self.options)
            model.begin(self.now, data)
            self.jobs[job.id] = model
            if model.leading:
                self.seen[f"leading call {'runs' if model.due == self.now else 'waits'}"] += 1
        self.each_job_matches_its_model()
        return job.id

    @rule(edit=st.none() | edits, during=st.just([]) | bursts, outcome=outcomes, after=pauses)
    def run_between_calls(self, edit, during, outcome, after):
        number = self.number_of(self.call(0))
        self.wait_for(number)
        self.lock_by_id(number)
        if edit:
            self.edit(number, edit, 15)
        self.burst(during)
        if self.working():
            self.finish(0, outcome)
        self.each_job_matches_its_model()
        self.call(after)

    @rule(outcomes=st.permutations(OUTCOMES), after=pauses)
    def call_after_each_outcome(self, outcomes, after):
        for outcome in outcomes:
            self.run_between_calls(None, [], outcome, after)

    @rule(edit=st.sampled_from(["cancel", "remove"]), outcome=outcomes)
    def end_during_a_run(self, edit, outcome):
        self.run_between_calls(edit, [0], outcome, 0)

    @rule(edit=st.sampled_from(["cancel", "remove"]), after=pauses)
    def end_between_calls(self, edit, after):
        id = self.call(0)
        self.edit(self.number_of(id), edit, 0)
        self.call(after)
        self.edit(self.number_of(id), "retry", 0)
        self.seen["retry refused: key is taken"] += self.jobs[id].state == "cancelled"

    def released(self, model, outcome, result=None):
        if isinstance(model, DebouncedJob) and model.called_during_run and not model.wish:
            self.seen["one more run after a call"] += 1
        super().released(model, outcome, result)
