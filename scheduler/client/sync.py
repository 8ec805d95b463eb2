"""`app.sync`: every call, blocking."""

from scheduler.blocking import Blocking, blocking, iterating
from scheduler.client import Client
from scheduler.client.mutex import blocking_exclusive, blocking_lock
from scheduler.tasks.task_list import blocking_tasks


class BlockingClient(Blocking[Client]):
    now = blocking(Client.now)
    schedule = blocking(Client.schedule)
    every = blocking(Client.every)
    every_many = blocking(Client.every_many)
    push = blocking(Client.push)

    get = blocking(Client.get)
    jobs = iterating(Client.jobs)
    page = blocking(Client.page)
    parents = iterating(Client.parents)
    count = blocking(Client.count)
    stats = blocking(Client.stats)
    result = blocking(Client.result)
    watch = iterating(Client.watch)
    workers = blocking(Client.workers)
    history = blocking(Client.history)
    explain = blocking(Client.explain)
    later_runs = blocking(Client.later_runs)
    check = blocking(Client.check)
    shard = blocking(Client.shard)

    cancel = blocking(Client.cancel)
    retry = blocking(Client.retry)
    disable = blocking(Client.disable)
    enable = blocking(Client.enable)
    reschedule = blocking(Client.reschedule)
    trigger = blocking(Client.trigger)
    remove = blocking(Client.remove)
    pause = blocking(Client.pause)
    resume = blocking(Client.resume)
    paused = blocking(Client.paused)

    tasks = blocking_tasks
    lock = blocking_lock
    exclusive = blocking_exclusive
    throttle = blocking(Client.throttle)

    close = blocking(Client.close)
