import json

from tests.support.pages import block
from tests.support.processes import exit_code
from tests.support.waiting import until

JOBS = """
import os
from django.apps import apps
from scheduler.django import app

apps.check_models_ready()

@app.job
def here():
    return os.getpid()

@app.job(run_in="process")
def in_child():
    return os.getpid()
"""
LOGGING = """
LOGGING = {
    "version": 1,
    "formatters": {"own": {"format": "django says %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "own"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}
"""


async def test_a_worker_started_elsewhere_has_the_project_in_its_successors_and_children(
    project, app
):
    project.write("shop/jobs/__init__.py", "")
    project.write("shop/jobs/deep.py", JOBS)
    project.write("settings.py", LOGGING + 'SCHEDULER["max_jobs_per_process"] = 1')
    (project.folder / "elsewhere").mkdir()
    first, *later = [await app.now("here", priority=9), await app.now("in_child")]
    manage = (project.folder / "manage.py").read_text()
    (project.folder / "manage.py").write_text("import os; os.chdir('elsewhere')" + manage)
    later.append(await app.now("here"))
    worker = project.manage("scheduler", "worker", "--settings=settings", "--drain")
    assert await exit_code(worker) == 0, worker.output()
    pids = [await app.result(job, timeout=1) for job in (first, *later)]
    assert len(set(pids)) == 3
    assert worker.output().startswith("django says ")


async def test_a_worker_logs_by_itself_if_django_would_show_nothing(project):
    project.write("shop/tasks.py", JOBS)
    worker = project.manage("scheduler", "worker")
    await until(lambda: " runs " in worker.output() or worker.poll() is not None)
    assert "here" in json.loads(worker.output().splitlines()[0])["message"]
    worker.terminate()
    assert await exit_code(worker) == 0


async def test_help_exit_codes_and_wrong_settings_reach_the_user(project):
    project.write("documented.py", "INSTALLED_APPS = []\n")
    project.write("documented.py", block("how-to/use-with-django.md", "SCHEDULER = "))
    output = await project.shell("""
        import documented, io
        from django.conf import settings
        from django.core.management import call_command, execute_from_command_line
        from scheduler.django.conf import make_app

        for args in (["worker", "--help"], ["show", "0" * 24], ["--wrong"]):
            try:
                execute_from_command_line(["manage.py", "scheduler", *args])
            except SystemExit as exit:
                print("status", exit.code)
        call_command("scheduler", "list", "--json", stdout=(listed := io.StringIO()))
        print("listed", listed.getvalue())
        settings.SCHEDULER = documented.SCHEDULER
        assert make_app().settings.database_name == "shop"
        for settings.SCHEDULER in ({"MONGO_ULR": "x"}, {"KEEP": 1, "keep": 2}, "mongodb://x"):
            try:
                make_app()
            except Exception as error:
                print(type(error).__name__, error)
    """)
    for expected in (
        *("manage.py scheduler worker", "--drain", "status 0", "status 1", "status 2", "listed []"),
        "ImproperlyConfigured SCHEDULER: Unknown setting 'mongo_ulr' in Django's settings. Did",
        "KEEP in two spellings",
        "Write SCHEDULER as a dict",
    ):
        assert expected in output
