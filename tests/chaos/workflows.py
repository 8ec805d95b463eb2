"""The app of today's workers: that of `workloads.py`, and a workflow in three kinds of handler.

The released code has no workflows, so it never imports this module.
"""

import inspect
import os
import random
import secrets

from pymongo import UpdateOne
from pymongo.errors import PyMongoError

from scheduler import Retry, SchedulerError, current_job
from scheduler.blocking import pause, run_blocking
from scheduler.model.workflow.records import Suspension
from tests.chaos.trace import DATABASE, SLOW_FLAG, mark
from tests.chaos.workloads import PARCELS, SIGNALS, Planned, app, monotonic, traced


class PutOff(Exception):
    """The server is slow, so a transfer waits for its next attempt."""


def _outlasting(job, *errors):
    """A fault of the database may reach a step's own writes."""

    def delay(attempt, error):
        return 1.5 if isinstance(error, PutOff) else 0.1

    return job.options(retry=Retry(1000, backoff=delay, on=errors))


class Order:
    """One run of the workflow. With `blocking`, it uses only the calls of a plain handler."""

    def __init__(self, nonce, blocking):
        self._nonce = nonce
        self._blocking = blocking
        self._id = current_job().id
        self._job = current_job().sync if blocking else current_job()
        self._app = app.sync if blocking else app

    async def fulfil(self, payer, payee, cents, delay):
        job = self._job
        transaction = _outlasting(job, PyMongoError, PutOff).transaction
        await self._step(job.step, "charge", self._work, delay)
        await self._step(transaction, "pay", self._transfer, "pay", payer, payee, cents)
        await self._call("sleep", job.sleep, 0.4)
        for number in range(SIGNALS):
            await self._step(job.step, f"prepare {number}", self._work, random.random() / 20)
            await self._call(f"signal {number}", job.wait_for, "go")
        try:
            await self._step(job.step, "book", self._book)
        except Planned as error:
            back = "refund", payee, payer, cents
            await self._step(transaction, "refund", self._transfer, *back)
            self._mark("got", "book", str(error))  # It was recorded before the refund began.
        ids = await self._step(
            _outlasting(job, SchedulerError).step, "parcels", self._add_parcels, delay
        )
        await self._call("join", job.join, ids, show=lambda jobs: [one.state for one in jobs])
        try:
            await self._call("spare signal", job.wait_for, "go", 0.1)
        except TimeoutError:
            self._mark("got", "spare signal")
        return self._nonce

    def _mark(self, event, name, value=None):
        mark("call", nonce=self._nonce, event=event, name=name, value=value)

    async def _call(self, name, call, *args, show=lambda value: value):
        self._mark("reached", name)
        try:
            value = await _awaited(call(*args))
        except Suspension as suspension:
            until = suspension.wait.until
            self._mark("suspended", name, until and monotonic(until))
            raise
        self._mark("got", name, show(value))
        return value

    async def _step(self, call, name, function, *args):
        async def awaited(*args):
            self._mark("began", name)
            return await function(*args)

        def plain(*args):
            return run_blocking(awaited(*args))

        return await self._call(name, call, name, plain if self._blocking else awaited, *args)

    async def _work(self, seconds):
        """Its value differs each time, so a replay that gets another value is noticed."""
        while seconds > 0 and not current_job().cancelled:
            await pause(self._blocking, min(seconds, 0.05))
            seconds -= 0.05
        return secrets.token_hex(8)

    async def _book(self):
        """It fails by chance, so only its record keeps a refunded order from being booked."""
        if random.random() < 0.4:
            raise Planned(secrets.token_hex(8))
        return await self._work(0)

    async def _transfer(self, session, name, source, target, cents):
        if os.path.exists(SLOW_FLAG):
            raise PutOff
        changes = [
            UpdateOne({"_id": account}, {"$inc": {"cents": n}, "$push": {"entries": entry}})
            for account, n in ((source, -cents), (target, cents))
            for entry in [f"{self._id} {name}"]
        ]
        await _awaited(session.client[DATABASE].accounts.bulk_write(changes, session=session))
        return await self._work(0.01)

    async def _add_parcels(self, delay):
        parcels = [{"key": number, "order": self._id} for number in range(PARCELS)]
        ids = await _awaited(self._app.push("parcel", parcels))
        await self._work(delay)  # A fault now makes the step add its jobs again.
        return ids


async def _awaited(value):
    return await value if inspect.isawaitable(value) else value


async def order_on_loop(payer: int, payee: int, cents: int, delay: float):
    with traced() as nonce:
        return await Order(nonce, blocking=False).fulfil(payer, payee, cents, delay)


def order_on_thread(payer: int, payee: int, cents: int, delay: float):
    with traced() as nonce:
        return run_blocking(Order(nonce, blocking=True).fulfil(payer, payee, cents, delay))


app.job(concurrency=6)(order_on_loop)
app.job(concurrency=4)(order_on_thread)
app.job("order_in_process", run_in="process", concurrency=1)(order_on_loop)
