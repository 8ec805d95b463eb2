"""Bulk handlers: one *call* of the handler gets the *items* of many jobs in a list."""

import hashlib
import inspect
from collections import abc
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, NoReturn, Union, get_args, get_origin

from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.arguments import Arguments
from scheduler.model.arguments.annotations import Annotation
from scheduler.model.arguments.signature import globals_of
from scheduler.model.checks import check_count
from scheduler.model.context import JobContext
from scheduler.model.encryption import Keyring
from scheduler.model.handlers import await_result, refuse_generator
from scheduler.model.locked_job import LockedJob
from scheduler.model.retry import POISON_JOB_LOSSES
from scheduler.model.workflow.records import Recorder
from scheduler.when import Duration, parse_duration

ITEM = "item"
"""The key of the item in a job's `data`."""
MAX_SIZE = 10_000
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)


@dataclass(frozen=True, slots=True)
class Bulk:
    """How the jobs of a name are gathered into calls."""

    size: int
    wait: timedelta

    def size_after(self, losses: int) -> int:
        """The most items in a call of jobs that have each lost so many locks.

        One of them may kill its worker, so the calls shrink until it is alone: 500, 63, 8, 1.
        """
        return int(round(self.size ** max(1 - losses / POISON_JOB_LOSSES, 0), 0))


def read_bulk(size: object, wait: Duration) -> Bulk:
    if callable(size):
        raise InvalidArguments("A bulk handler needs a size, as in @app.bulk(size=500).")
    if (count := check_count(size, "size")) > MAX_SIZE:
        raise InvalidArguments(f"size is at most {MAX_SIZE:,}, not {count:,}.")
    return Bulk(count, parse_duration(wait))


class BulkContext(JobContext):
    """The `current_job()` of one call."""

    def __init__(
        self, jobs: Sequence[LockedJob], recorders: Callable[[JobContext], Recorder]
    ) -> None:
        first = jobs[0]
        call = LockedJob(
            id=first.id,
            name=first.name,
            token=first.token,
            due_at=first.due_at,
            scheduled_at=first.scheduled_at,
            locked_at=first.locked_at,
            attempt=max(job.attempt for job in jobs),
            losses=max(job.losses for job in jobs),
            # A tuple, so that middleware cannot move the items away from their jobs.
            data={"items": tuple([job.data for job in jobs])},
        )
        super().__init__(call, recorders)
        self.jobs = jobs
        self.results: dict[int, object] = {}
        """The result or exception of each job that has one, by its position in `jobs`."""

    @property
    def idempotency_key(self) -> str:
        """The same only for a call with the same jobs in the same order."""
        runs = " ".join(f"{job.id}-{job.scheduled_at.isoformat()}" for job in self.jobs)
        return hashlib.blake2b(runs.encode(), digest_size=16).hexdigest()

    def checkpoint(self, value: object) -> None:
        self._refuse("checkpoint")

    def _workflow_run(self) -> NoReturn:
        self._refuse("steps or waits")

    def _refuse(self, what: str) -> NoReturn:
        raise SchedulerError(
            f'The bulk handler of "{self.name}" has no {what}, because a retry may get other items.'
        )


class ItemArguments(Arguments):
    """Callers supply one `item`, where the handler has a parameter for the list."""

    def __init__(
        self, name: str, function: Callable[..., Any], keyring: Keyring, excluded: Collection[str]
    ) -> None:
        super().__init__(name, function, keyring, excluded)
        if len(self.named) != 1 or self._rest:
            raise InvalidArguments(
                f'The bulk handler of "{name}" must have one parameter, for the list of items.'
            )
        (parameter,) = self.named.values()
        self._list_name = parameter.name
        self.named = {ITEM: parameter.replace(name=ITEM, default=parameter.empty)}
        self._required = self._positional = [ITEM]
        if parameter.annotation is not parameter.empty:
            with suppress(NameError):  # The class may be defined further down.
                self._hint(parameter, globals_of(function))

    def call(self, job: BulkContext) -> Any:
        """Call the handler with the items that can be restored, and fill in `job.results`."""
        items: list[Any] = []
        job.results = {}
        for position, (one, data) in enumerate(zip(job.jobs, job.data["items"], strict=True)):
            try:
                secrets = job.secrets if one.format > 1 else None
                items.append(self.restore(data, one.shapes, secrets)[ITEM])
            except Exception as error:
                job.results[position] = error
        if not items:
            return None
        value = self._function(**{self._list_name: items})
        return _note_later(job, value) if inspect.isawaitable(value) else _note(job, value)

    def _hint(self, parameter: inspect.Parameter, names: dict[str, Any]) -> Any:
        hint = super()._hint(parameter, names)
        plain = get_args(hint)[0] if get_origin(hint) is Annotated else hint
        if plain is not Any and (get_origin(plain) or plain) not in _LISTS:
            raise InvalidArguments(
                f'The bulk handler of "{self._name}" gets a list. Annotate "{self._list_name}" '
                f"as list[...], not as {inspect.formatannotation(plain)}."
            )
        return next(iter(get_args(plain)), Any)


async def _note_later(job: BulkContext, value: Awaitable[Any]) -> Any:
    return _note(job, await await_result(value))


def _note(job: BulkContext, value: Any) -> Any:
    """Give each job that was in the handler's list its part of the returned value."""
    if refuse_generator(value) is None:
        return None
    positions = [n for n in range(len(job.jobs)) if n not in job.results]
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    if not is_list or len(value) != len(positions):
        got = f"a list of {len(value)}" if is_list else f"a value of type {type(value).__name__}"
        raise SchedulerError(
            f"The bulk handler returned {got} for {len(positions)} items. It must return None, "
            "or a list with one result or exception for each item."
        )
    job.results |= {n: one for n, one in zip(positions, value, strict=True) if one is not None}
    return value


def result_hint(returned: Any) -> Any:
    """The type of one job's result: `int` for a handler that returns `list[int | Exception]`."""
    lists = [one for one in Annotation(returned).members if get_origin(one) in _LISTS]
    hints = [
        hint
        for one in lists
        for item in get_args(one)
        for hint in Annotation(item).members
        if not (isinstance(hint, type) and issubclass(hint, BaseException))
    ]
    if not hints:
        return Any
    return Union[*hints, None] if type(None) in Annotation(returned).members else Union[*hints]
