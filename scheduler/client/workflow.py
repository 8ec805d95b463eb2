"""Calls that reach a workflow from outside: its signals and its steps."""

from typing import Unpack

from scheduler.client.manage import ManageCalls, Target
from scheduler.errors import InvalidArguments
from scheduler.model.checks import JobId, Key, check_id, check_key, check_name
from scheduler.model.codec import encode
from scheduler.model.job import Step
from scheduler.store import signals, steps
from scheduler.store.edit import LIGHT


class WorkflowCalls(ManageCalls):
    async def signal(
        self,
        signal: str,
        payload: object = None,
        /,
        *,
        once: Key | None = None,
        **target: Unpack[Target],
    ) -> int:
        """Send a signal to unfinished and failed jobs, for their `wait_for`.

        A signal that comes before its wait is kept. Each signal ends one wait, in the order sent.

        Args:
            signal: Its name.
            payload: What `wait_for` returns, in its stored form. At most 1 MB.
            once: Such as a webhook's id. A job that has had this signal with this value is left
                out, so the call is safe to repeat.
            **target: The selectors and `session`, as for `cancel`.

        Returns:
            How many jobs got it.

        Raises:
            InvalidArguments: A selector or the payload is wrong, or a job already holds 1,000
                signals or 2 MB that no wait has taken.
        """
        name, stored = check_name(signal), encode(payload, "payload", signals.MAX_PAYLOAD)
        text = None if once is None else check_key(once, "once")
        store, selector = await self._select(target)
        return await signals.send(store, selector, name, stored, text, self._runtime.wake)

    async def steps(self, job: JobId) -> list[Step]:
        """Return the steps and waits of a job's current pass, in the order in which they began.

        For a schedule between two runs, they are those of its last pass.

        Raises:
            InvalidArguments: There is no such job.
        """
        store, id = await self._read_store(), check_id(job)
        if (document := await store.jobs.find_one({"_id": id}, LIGHT)) is None:
            raise InvalidArguments(f"There is no job {id}.")
        return await steps.steps_of(store, document)
