"""`app.sync`: every call, blocking."""

from scheduler.blocking import Blocking, blocking, iterating
from scheduler.client import Client
from scheduler.client.mutex import blocking_exclusive, blocking_lock
from scheduler.tasks.task_list import blocking_tasks


class BlockingClient(Blocking[Client]):
    """`app.sync`: the calls of `Scheduler` for code that has no event loop.

    Each call has the same arguments, result and errors as its async form, and blocks until it is
    done. Where that form gives an async iterator or an async context manager, this one gives a
    plain one.
    """

    now = blocking(Client.now)
    """The blocking form of `Scheduler.now`."""
    schedule = blocking(Client.schedule)
    """The blocking form of `Scheduler.schedule`."""
    every = blocking(Client.every)
    """The blocking form of `Scheduler.every`."""
    every_many = blocking(Client.every_many)
    """The blocking form of `Scheduler.every_many`."""
    push = blocking(Client.push)
    """The blocking form of `Scheduler.push`."""

    get = blocking(Client.get)
    """The blocking form of `Scheduler.get`."""
    jobs = iterating(Client.jobs)
    """The blocking form of `Scheduler.jobs`."""
    page = blocking(Client.page)
    """The blocking form of `Scheduler.page`."""
    parents = iterating(Client.parents)
    """The blocking form of `Scheduler.parents`."""
    count = blocking(Client.count)
    """The blocking form of `Scheduler.count`."""
    ids = blocking(Client.ids)
    """The blocking form of `Scheduler.ids`."""
    errors = blocking(Client.errors)
    """The blocking form of `Scheduler.errors`."""
    stats = blocking(Client.stats)
    """The blocking form of `Scheduler.stats`."""
    result = blocking(Client.result)
    """The blocking form of `Scheduler.result`."""
    watch = iterating(Client.watch)
    """The blocking form of `Scheduler.watch`."""
    workers = blocking(Client.workers)
    """The blocking form of `Scheduler.workers`."""
    history = blocking(Client.history)
    """The blocking form of `Scheduler.history`."""
    runs = blocking(Client.runs)
    """The blocking form of `Scheduler.runs`."""
    explain = blocking(Client.explain)
    """The blocking form of `Scheduler.explain`."""
    timeline = blocking(Client.timeline)
    """The blocking form of `Scheduler.timeline`."""
    later_runs = blocking(Client.later_runs)
    """The blocking form of `Scheduler.later_runs`."""
    check = blocking(Client.check)
    """The blocking form of `Scheduler.check`."""
    shard = blocking(Client.shard)
    """The blocking form of `Scheduler.shard`."""

    cancel = blocking(Client.cancel)
    """The blocking form of `Scheduler.cancel`."""
    retry = blocking(Client.retry)
    """The blocking form of `Scheduler.retry`."""
    rerun = blocking(Client.rerun)
    """The blocking form of `Scheduler.rerun`."""
    update = blocking(Client.update)
    """The blocking form of `Scheduler.update`."""
    run_now = blocking(Client.run_now)
    """The blocking form of `Scheduler.run_now`."""
    disable = blocking(Client.disable)
    """The blocking form of `Scheduler.disable`."""
    enable = blocking(Client.enable)
    """The blocking form of `Scheduler.enable`."""
    reschedule = blocking(Client.reschedule)
    """The blocking form of `Scheduler.reschedule`."""
    trigger = blocking(Client.trigger)
    """The blocking form of `Scheduler.trigger`."""
    remove = blocking(Client.remove)
    """The blocking form of `Scheduler.remove`."""
    purge = blocking(Client.purge)
    """The blocking form of `Scheduler.purge`."""
    pause = blocking(Client.pause)
    """The blocking form of `Scheduler.pause`."""
    resume = blocking(Client.resume)
    """The blocking form of `Scheduler.resume`."""
    paused = blocking(Client.paused)
    """The blocking form of `Scheduler.paused`."""
    override = blocking(Client.override)
    """The blocking form of `Scheduler.override`."""
    clear_override = blocking(Client.clear_override)
    """The blocking form of `Scheduler.clear_override`."""
    overrides = blocking(Client.overrides)
    """The blocking form of `Scheduler.overrides`."""
    limits = blocking(Client.limits)
    """The blocking form of `Scheduler.limits`."""
    running = blocking(Client.running)
    """The blocking form of `Scheduler.running`."""
    signal = blocking(Client.signal)
    """The blocking form of `Scheduler.signal`."""
    steps = blocking(Client.steps)
    """The blocking form of `Scheduler.steps`."""

    tasks = blocking_tasks
    """The blocking form of `Scheduler.tasks`."""
    lock = blocking_lock
    """The blocking form of `Scheduler.lock`."""
    exclusive = blocking_exclusive
    """The blocking form of `Scheduler.exclusive`."""
    throttle = blocking(Client.throttle)
    """The blocking form of `Scheduler.throttle`."""

    close = blocking(Client.close)
    """The blocking form of `Scheduler.close`."""
