"""Calls that look back: counts and timings of runs, and the runs of a schedule."""

from contextlib import suppress
from datetime import datetime

from scheduler.errors import InvalidArguments, InvalidSchedule
from scheduler.model.checks import Key, check_count, check_key, check_keywords, check_name
from scheduler.model.clock import EPOCH
from scheduler.model.job import Run
from scheduler.model.stats import Tally
from scheduler.runtime import Calls
from scheduler.store import history, runs
from scheduler.store.history import MINUTE
from scheduler.when import Duration, Moment, parse_duration, parse_moment


class HistoryCalls(Calls):
    async def history(
        self, span: Duration = "1 hour", step: Duration = "1 minute", name: str | None = None
    ) -> list[Tally]:
        """Count and time the runs that succeeded or failed in each step of time, oldest first.

        Workers store their counts every 5 seconds.

        Args:
            span: How far to look back, up to 7 days.
            step: The length of one step, in whole minutes.
            name: Only the runs of this job name.

        Raises:
            InvalidArguments: The span or the step is out of range, or the name is wrong.
        """
        length, step_length = parse_duration(span), parse_duration(step)
        if not MINUTE <= step_length <= length <= history.KEPT or step_length % MINUTE:
            raise InvalidArguments("History is kept for 7 days, in steps of whole minutes.")
        name = None if name is None else check_name(name)
        store, count = await self._timed_store(), length // step_length
        start = EPOCH + ((store.clock.now() - EPOCH) // step_length - count + 1) * step_length
        return await history.tallies(store, start, step_length, count, name)

    async def runs(
        self,
        name: str,
        key: Key | None = None,
        outcome: str | None = None,
        since: Moment | None = None,
        limit: int | None = None,
        before: Moment | Run | None = None,
    ) -> list[Run]:
        """Return the runs of a schedule with their results, newest first.

        Retried, lost and extra runs are among them. The latest 1,000 of each schedule are kept for
        the setting `keep_runs`, also after the schedule is removed. A one-off job has only
        `Job.runs`.

        Args:
            name: The job name.
            key: The schedule's key. Without it, the runs of all the name's schedules are returned.
                `""` selects the schedule that has no key.
            outcome: Only the runs with this `Run.outcome`, such as "failed".
            since: Only the runs that started at this time or later. A duration, such as "30 days",
                means so long ago.
            limit: The most runs to return. The default and the maximum is 1,000.
            before: Only the runs that started before this time. For the next page, pass the last
                `Run`. That also keeps the runs of other keys that started in the same millisecond.

        Raises:
            InvalidArguments: An argument is wrong.
            InvalidSchedule: A time cannot be read.
        """
        name, key = check_name(name), None if key is None else "" if key == "" else check_key(key)
        limit = runs.MAX_KEPT if limit is None else check_count(limit, "limit")
        if limit > runs.MAX_KEPT:
            raise InvalidArguments(f"A call gives up to {runs.MAX_KEPT:,} runs. Page with before.")
        if outcome is not None:
            check_keywords([str(outcome)], runs.OUTCOMES, "outcome")
        store = await self._helper_store(runs.HELPER)
        place = None
        if isinstance(before, Run):
            place = before.started_at or EPOCH, before.key or ""
        elif before is not None:
            place = self._past(before), ""
        start = None if since is None else self._past(since)
        wanted = runs.Wanted(name, key, outcome, start, place, limit)
        return await runs.read(store, wanted, self._runtime.settings.keep_runs)

    def _past(self, moment: Moment) -> datetime:
        """Elsewhere a duration counts forward from now, where no run has started yet."""
        if not isinstance(moment, datetime):
            with suppress(InvalidSchedule):
                moment = -parse_duration(moment)
        runtime = self._runtime
        return parse_moment(moment, now=runtime.clock.now(), timezone=runtime.settings.timezone)
