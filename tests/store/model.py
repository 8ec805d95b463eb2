"""What should become of one job, in plain Python. Times are whole seconds."""

from dataclasses import dataclass, field

LIFETIME = 60
RETRY_DELAY = 10
SNOOZE = 20
LOSS_DELAY = 7
MAX_LOSSES = 5
MAX_RUNS = 10
WAIT = 20
"""Of a debounced call."""


@dataclass
class ModelJob:
    """Each edit returns whether it changed the job."""

    name: str
    due: int
    priority: int = 0
    max_attempts: int = 1
    state: str = "queued"
    """A job's state, or `gone`. A blocked job is `queued` here."""
    data: dict = field(default_factory=dict)
    disabled: bool = False
    attempts: int = 0
    losses: int = 0
    result: object = None
    failing: bool = False
    has_succeeded: bool = False
    """Stays true when the job is removed."""
    runs: list = field(default_factory=list)
    """The token, outcome and `scheduled_at` of each."""

    token: object = None
    expires: int | None = None
    wish: str | None = None
    """The state that an edit asked for during the run."""
    must_stop: bool = False
    """Whether the run was told to stop. A later call can replace the wish, but not undo this."""
    moved_to: int | None = None

    place: tuple[str, int] | None = None
    """The key and number of its place under a `global_limit`."""
    blocked_by: str | None = None
    edits: int = 0

    stands_for: int | None = None
    """The `scheduled_at` of the latest lock."""
    pinned: int | None = None
    """The `scheduled_at` that the next lock must keep."""

    period: int | None = None
    anchor: int = 0
    tick: int | None = None
    extra: bool = False
    """Whether the run is beside the ticks, so that `tick` is still owed."""
    last_tick: int | None = None
    failed_tick: int | None = None
    triggered: int | None = None
    """What an extra run that follows the next one stands for."""
    tick_due: int | None = None
    """Where the owed tick was moved to, while an extra run comes first."""

    @property
    def unfinished(self):
        return self.state in ("queued", "waiting", "running")

    def lockable(self, now, with_ticket=False):
        ready = self.state == "queued" and not self.disabled and self.due <= now
        return ready and (with_ticket or not self.blocked_by)

    def lock(self, token, now, place=None):
        self.state, self.token, self.expires = "running", token, now + LIFETIME
        self.place, self.blocked_by = place, None
        self.stands_for = self._would_stand_for(now)

    def release(self, outcome, now, result=None):
        """`outcome` is a run's, or `aborted`, or `unstarted` for a job given back untouched."""
        again = self._again(outcome, now)
        if outcome != "unstarted":
            self._record(outcome, result, final=again is None)
            if self.period and (self.wish or again is None):
                failed = outcome in ("failed", "aborted", "lost")
                self.failed_tick = self.stands_for if failed else None
                self.last_tick = self.last_tick if self.extra else self.stands_for
        if self.wish:
            self.state, self.triggered = self.wish, None
            self.attempts += outcome != "unstarted"
        elif again is not None:
            self.state, self.due = "queued", again
            self.attempts += outcome == "failed"
            self.losses += outcome == "lost"
            if outcome != "unstarted":
                self.pinned = self.stands_for
        elif self.period:
            moved = self.tick_due
            self._start_afresh(self.tick if self.extra else self._tick_after(self.stands_for))
            moved = moved if self.moved_to is None else self.moved_to
            if self.triggered is not None:
                self.due, self.pinned, self.extra = now, self.triggered, True
                self.tick_due, self.triggered, self.moved_to = moved, None, None
            elif moved is not None:
                self.due = moved
        elif self.moved_to is not None:
            self._start_afresh(self.moved_to)
        else:
            self.state = "succeeded" if outcome == "succeeded" else "failed"
            self.has_succeeded = outcome == "succeeded"
            self.attempts += 1
        if self.state == "queued" and self.moved_to is not None:
            self.due = self.moved_to
        self.token = self.expires = self.wish = self.moved_to = self.place = None
        self.must_stop = False

    def note_edit(self):
        """Any change by a user unblocks the job, and makes earlier tickets invalid."""
        self.blocked_by = None
        self.edits += 1

    def declare(self, period, now):
        if self.data or self.priority:  # An update has set them.
            self.data, self.priority = {}, 0
            self.note_edit()
        if period == self.period and self.unfinished and not self.wish:
            return
        self.note_edit()
        due = self.due if self.tick is None else min(self.due, self.tick)
        owed = self.state == "queued" and (due <= now or self.pinned is not None)
        if self.state == "running":
            self.disabled &= self.wish != "gone"
            self.pinned, self.extra, self.wish, self.moved_to = self.stands_for, True, None, None
        elif owed and not self.disabled:
            self.pinned, self.extra = self._would_stand_for(now), True
        else:
            self._start_afresh(now + period)
        self.period, self.anchor, self.tick, self.tick_due = period, now, now + period, None
        if self.tick in (self.last_tick, self.pinned):  # It has run early.
            self.tick += period
            self.due = self.due if self.extra else self.tick

    def cancel(self):
        if not self.unfinished or self.wish:
            return False
        return self._end("cancelled")

    def remove(self):
        return "gone" not in (self.state, self.wish) and self._end("gone")

    def disable(self):
        return self._set_disabled(True)

    def enable(self):
        return self._set_disabled(False)

    def reschedule(self, at):
        if not self.unfinished or self.wish:
            return False
        if self.state == "running":
            self.moved_to = at
        else:
            self.due = at
        return True

    def update(self, changes):
        if not self.unfinished and self.state != "failed":
            return False
        self.data, self.priority = self.data | changes["data"], changes["priority"]
        return True

    def retry(self, now):
        ended = self.state in ("failed", "cancelled")
        if not ended and not (self.state == "queued" and self.period and self.failing):
            return False
        if ended and self.period:
            self._start_afresh(self._tick_after(max(now, self.last_tick or now)))
        elif self.period and not self.attempts:
            if self.failed_tick is None or self.triggered is not None:
                return False
            if self.pinned is None and self.due > now:
                self.tick_due = None if self.due == self.tick else self.due
                self.pinned, self.extra = self.failed_tick, True
            else:
                self.triggered = self.failed_tick
            self.due, self.losses = min(self.due, now), 0
        else:
            if self.pinned is None and self.stands_for is not None:
                self.pinned = self.due
            self.state, self.due, self.attempts, self.losses = "queued", now, 0, 0
        self.failing, self.failed_tick = False, None
        return True

    def _again(self, outcome, now):
        """When the same run is tried again, if it is."""
        match outcome:
            case "failed" if self.attempts + 1 < self.max_attempts:
                return now + RETRY_DELAY
            case "snoozed":
                return now + SNOOZE
            case "lost" if self.losses + 1 < MAX_LOSSES:
                return now + LOSS_DELAY if self.losses else self.due
            case "interrupted" | "unstarted":
                return self.due
        return None

    def _record(self, outcome, result, final):
        outcome = "failed" if outcome == "aborted" else outcome
        self.runs = [*self.runs, (self.token, outcome, self.stands_for)][-MAX_RUNS:]
        if outcome == "succeeded":
            self.result, self.failing = result, False
        elif outcome == "failed" or (outcome == "lost" and final):
            self.result, self.failing = None, True

    def _end(self, state):
        if self.state == "running":
            self.wish, self.must_stop = state, True
        else:
            self.state, self.triggered = state, None
        return True

    def _set_disabled(self, disabled):
        if not self.unfinished or self.disabled == disabled:
            return False
        self.disabled = disabled
        return True

    def _start_afresh(self, at):
        self.state, self.due, self.tick = "queued", at, at
        self.attempts, self.losses, self.pinned, self.extra = 0, 0, None, False
        self.tick_due = None

    def _tick_after(self, moment):
        return self.anchor + (max(moment - self.anchor, 0) // self.period + 1) * self.period

    def _would_stand_for(self, now):
        if self.pinned is not None:
            return self.pinned
        if self.period:
            return max(self.tick, now - (now - self.anchor) % self.period)
        return self.due


@dataclass
class Child(ModelJob):
    """A job that was added with `after`."""

    state: str = "waiting"
    parents: list = field(default_factory=list)
    run_if: str = "succeeded"
    depends: bool = True
    """Whether its parents still decide its state. Once it has been queued, they never do."""

    def resolve(self, now):
        if not self.depends or self.state not in ("waiting", "failed"):
            return
        remaining = [parent for parent in self.parents if not parent.has_succeeded]
        unfinished = [parent for parent in remaining if parent.unfinished]
        self.failing = self.run_if == "succeeded" and len(unfinished) < len(remaining)
        if self.failing or unfinished:
            self.state = "failed" if self.failing else "waiting"
        elif self.run_if == "failed" and not remaining:
            self.state = "cancelled"
        else:
            self.state, self.due, self.depends = "queued", max(self.due, now), False

    def retry(self, now):
        if self.depends and self.state in ("failed", "cancelled"):
            self.state, self.failing = "waiting", False
            return True
        return super().retry(now)


@dataclass
class KeyedJob(ModelJob):
    """A job that a later call with its key may change."""

    called_during_run: bool = False

    def replace(self, at, data, priority, max_attempts):
        self.data, self.priority, self.max_attempts = data, priority, max_attempts
        self.failing &= self.unfinished
        self._run_again(at)

    def release(self, outcome, now, result=None):
        next_run = self.moved_to if self.called_during_run and not self.wish else None
        super().release(outcome, now, result)
        if next_run is not None:
            self._start_afresh(next_run)
        self.called_during_run = False

    def _run_again(self, at):
        if self.state == "running":
            self.moved_to, self.wish, self.called_during_run = at, None, True
        else:
            self._start_afresh(at)


@dataclass
class DebouncedJob(KeyedJob):
    """A job that joins calls. A burst is the calls that one run serves."""

    max_wait: int | None = None
    leading: bool = False
    same_key: list = field(default_factory=list, repr=False, compare=False)
    """All jobs that were added with its key, oldest first."""
    first_call: int = 0
    """Of the latest burst."""
    last_call: int = 0

    def begin(self, now, data):
        """The call that adds the job."""
        earlier = [job for job in self.same_key if job.state != "gone"]
        quiet = not earlier or earlier[-1].last_call + WAIT <= now
        self.first_call, self.last_call, self.data = now, now, data
        self.due = now if self.leading and quiet else self._end_of_burst()
        self.same_key.append(self)

    def call(self, now, data):
        running = self.state == "running"
        planned = self.moved_to if running else self.due
        if not running and self.pinned is not None:  # An attempt has served the earlier calls.
            planned = None
        quiet = self.last_call + WAIT <= now
        self.last_call, self.data, self.priority = now, data, 0
        if planned is None:
            self.first_call = now
        overdue = planned is not None and planned <= now
        if overdue and (self.leading or self._end_of_burst() <= now):
            due = planned  # It keeps its position in the queue.
        elif self.leading and quiet:
            due = now
        else:
            due = max(self._end_of_burst(), now)
        self._run_again(due)

    def retry(self, now):
        return not any(job.unfinished for job in self.same_key) and super().retry(now)

    def _end_of_burst(self):
        due = self.last_call + WAIT
        return min(due, self.first_call + self.max_wait) if self.max_wait else due
