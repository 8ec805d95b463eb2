"""The backend for Django's Tasks API: Django's own on 6 and later, and else the backport."""

import django

from tests.support.pages import block
from tests.support.processes import exit_code

API = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
PAGE = "how-to/use-with-django.md"

TASKS = """
import json, os
from API import signals

class Shop:
    class Closed(Exception):
        def __init__(self, day, *, why):  # It cannot be unpickled.
            super().__init__(f"{day}: {why}")

@task
def echo(*args, **kwargs):
    return args, kwargs

@task(takes_context=True)
async def third_time(context, word):
    if context.attempt < 3:
        raise KeyError(context.attempt)
    result = context.task_result
    return [word, result.id, result.status, len(result.errors)]

@task(takes_context=True)
def in_child(context):
    raise Shop.Closed("Sunday", why=f"attempt {context.attempt}")

@task
def daily(): ...

@task
def brief(): ...

@task
def not_json():
    return {1}

@task
def too_large():
    return "x" * 5_000_000

def record(signal, sender, task_result, **_):
    kind = next(name for name, one in vars(signals).items() if one is signal)
    with open("signals", "a") as file:
        print(json.dumps([task_result.id, kind, sender.__name__, task_result.status]), file=file)
    if kind == "task_finished":
        raise RuntimeError("A receiver's error changes no outcome.")

for one in (signals.task_enqueued, signals.task_started, signals.task_finished):
    one.connect(record)
"""
OPTIONS = """
from scheduler import Retry
TASKS["default"]["OPTIONS"] |= {
    "*.third_time": {"retry": Retry(3, delay=0)},
    "*.daily": {"every": "1 day"},
    "*.brief": {"expires": "1 hour"},
    "*.in_child": {"run_in": "process", "retry": Retry(2, delay=0)},
}
"""
SCRIPT = """
import asyncio, json, os, subprocess, sys
from datetime import timedelta
import django, pytest
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
django.setup()
from django.utils import timezone
from API import default_task_backend as backend, exceptions
from scheduler import JobCancelled
from scheduler.django import app
from shop.tasks import *

def signals_of(result):
    lines = [json.loads(line) for line in open("signals")]
    return [(kind, status) for id, kind, by, status in lines if (id, by) == (result.id, "Backend")]

plain = echo.enqueue((1, b"two"), key={3: None})
assert (plain.status, plain.attempts, plain.started_at) == ("READY", 0, None)
assert (plain.args, plain.kwargs) == ([[1, "two"]], {"key": {"3": None}})
with pytest.raises(TypeError, match="datetime.*only JSON.*pass its pk"):
    echo.enqueue(timezone.now())
tomorrow = timezone.now() + timedelta(days=1)
later = echo.using(run_after=tomorrow, priority=-7).enqueue()
past = echo.using(run_after=tomorrow - timedelta(days=2)).enqueue()
moved = echo.using(queue_name="mail").enqueue()
mail = send_receipt.enqueue(7)
cancelled = echo.enqueue()
app.sync.cancel(id=cancelled.id)
retried = asyncio.run(third_time.aenqueue("hi"))
child, bad, large = in_child.enqueue(), not_json.enqueue(), too_large.enqueue()
in_time, late = brief.enqueue(), brief.using(run_after=tomorrow - timedelta(days=2)).enqueue()
undeclared = app.sync.now("default:shop.unused.run", {"args": []})

worker = "manage.py scheduler worker --drain --names default:*"
subprocess.run([sys.executable, *worker.split()], check=True)
for result in (plain, later, past, moved, mail, cancelled, retried, child, bad, large):
    result.refresh()

assert plain.return_value == [[[1, "two"]], {"key": {"3": None}}]
assert plain.enqueued_at <= plain.started_at == plain.last_attempted_at <= plain.finished_at
assert plain.worker_ids == [app.sync.get(plain.id).runs[0].worker]
began, ended = [("task_enqueued", "READY")], [("task_finished", "SUCCESSFUL")]
started = [("task_started", "RUNNING")]
assert signals_of(plain) == began + started + ended

assert [one.status for one in (later, past, moved, mail)] == ["READY", "SUCCESSFUL", *2 * ["READY"]]
assert echo.get_result(later.id).task == echo.using(run_after=tomorrow, priority=-7)
assert abs(app.sync.get(later.id).next_run_at - tomorrow) < timedelta(seconds=1)
job = app.sync.get(mail.id)
assert (job.name, job.priority) == ("mail:shop.tasks.send_receipt", 10)

assert retried.return_value == ["hi", retried.id, "RUNNING", 2]
assert [error.exception_class for error in retried.errors] == [KeyError, KeyError]
assert retried.attempts == 3 and retried.started_at < retried.last_attempted_at
assert signals_of(retried) == began + 3 * started + ended

assert [error.exception_class_path for error in child.errors] == 2 * ["shop.tasks.Shop.Closed"]
assert "Sunday: attempt 2" in child.errors[1].traceback
assert signals_of(child) == began + 2 * started + [("task_finished", "FAILED")]
assert [one.status for one in (child, bad, large, cancelled)] == 4 * ["FAILED"]
assert bad.errors[0].exception_class is TypeError
assert cancelled.errors[0].exception_class is JobCancelled and cancelled.finished_at
in_time, late = brief.get_result(in_time.id), brief.get_result(late.id)
assert (in_time.status, late.status, late.attempts) == ("SUCCESSFUL", "FAILED", 0)
assert late.errors[0].exception_class is JobCancelled and "It expired" in late.errors[0].traceback

assert app.sync.get(undeclared.id).state == "queued"
for id in (undeclared.id, "0" * 24, "nonsense"):
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        backend.get_result(id)
with pytest.raises(exceptions.TaskResultMismatch):
    echo.get_result(mail.id)

async def serve_mail():
    async with app.worker(["mail:*"]) as worker:
        await worker.drain()
    await app.close()

asyncio.run(serve_mail())
assert send_receipt.get_result(mail.id).return_value == "Sent 7"
assert backend.get_result(moved.id).status == "SUCCESSFUL"
assert [job.name for job in app.sync.jobs() if job.every] == ["default:shop.tasks.daily"]
"""


def follow_the_docs(project):
    project.write("settings.py", block(PAGE, "TASKS = {"))
    project.write("shop/tasks.py", block(PAGE, "@task(").replace("django.tasks", API))
    if API == "django_tasks":
        project.write("settings.py", "INSTALLED_APPS += ['django_tasks']\n")


async def test_tasks_run_and_report_as_django_describes(project):
    follow_the_docs(project)
    project.write("settings.py", OPTIONS)
    project.write("shop/tasks.py", TASKS.replace("API", API))
    project.write("shop/unused.py", "open('imported', 'w')\ndef run(): ...")
    project.write("script.py", SCRIPT.replace("API", API))
    process = project.python("script.py")
    assert await exit_code(process) == 0, process.output()
    assert not (project.folder / "imported").exists()
    assert "may not know" not in process.output()


async def test_what_a_worker_would_miss_is_reported_and_times_may_be_naive(project):
    follow_the_docs(project)
    project.write(
        "settings.py",
        """
        ROOT_URLCONF, USE_TZ, TIME_ZONE = "shop.urls", False, "Asia/Tokyo"
        TASKS["default"]["OPTIONS"]["resize"] = {"retry": 2}
        """,
    )
    project.write(
        "shop/urls.py", f"from {API} import task\nurlpatterns = []\n@task\ndef stray(): ..."
    )
    output = await project.shell("""
        from datetime import datetime
        from django.core.management import call_command
        from scheduler.django import app
        call_command("check")
        from shop.urls import stray
        result = stray.using(run_after=datetime(2100, 1, 1, 9)).enqueue()
        print(app.sync.get(result.id).next_run_at, stray.get_result(result.id).task.run_after)

        from django.test import override_settings
        with override_settings(INSTALLED_APPS=[]):
            print([message.id for message in stray.get_backend().check()])
        try:
            type(stray.get_backend())("other", {"OPTIONS": {"retry": 3}})
        except ValueError as error:
            print(error)
    """)
    warning = 'Workers may not know the task "default:shop.urls.stray"'
    assert f"(scheduler.W101) {warning}" in output
    assert output.count("may not know") == 2
    assert '(scheduler.W102) "resize"' in output
    assert "2100-01-01 00:00:00+00:00 2100-01-01 09:00:00\n" in output
    assert "['scheduler.E101']" in output
    assert 'For every task, write {"*": {"retry": ...}}.' in output


async def test_the_app_needs_no_tasks_package(project):
    project.write("settings.py", "import sys\nsys.modules['django_tasks'] = None\n")
    project.write("settings.py", "sys.modules['django.tasks'] = None\n")
    assert await project.shell("from scheduler.django import app; print('ok')") == "ok\n"
