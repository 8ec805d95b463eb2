"""How a worker and its children find the modules that define jobs."""

import pytest

from tests.support.processes import exit_code

APP = "from scheduler import Scheduler\napp = Scheduler()\n"
WORK = "@app.job(run_in='process')\ndef work():\n    return 'ran'\n"
DRAIN = """
import asyncio

async def main():
    async with app.worker() as worker:
        await worker.drain()

if __name__ == "__main__":
    asyncio.run(main())
"""
WORKER = ["-m", "scheduler", "worker", "--drain"]
CYCLE = {
    "core.py": APP + "from handlers import work",
    "handlers.py": "from core import app\n" + WORK,
}
LAYOUTS = {
    "a cycle with the app": (CYCLE, [*WORKER, "--app=core:app"]),
    "a cycle in an embedded worker": (
        CYCLE | {"run.py": "from core import app" + DRAIN},
        ["run.py"],
    ),
    "set-up in the app's module": (
        {
            "core.py": APP,
            "entry.py": "import sys; sys.ready = True\nfrom core import app\nimport handlers",
            "handlers.py": "import sys; sys.ready\nfrom core import app\n" + WORK,
        },
        [*WORKER, "--app=entry:app"],
    ),
    "a cycle between job modules": (
        {
            "jobs/__init__.py": APP,
            "jobs/a.py": "shared = 1\nfrom jobs.b import work",
            "jobs/b.py": "from jobs import app\nfrom jobs.a import shared\n" + WORK,
        },
        WORKER,
    ),
    "a module that only one process can import": (
        {
            "jobs/__init__.py": APP,
            "jobs/a.py": "open('lock', 'x').close()",
            "jobs/b.py": "from jobs import app\n" + WORK,
        },
        WORKER,
    ),
    "an app in the main script": (
        {
            "run.py": APP + "import handlers" + DRAIN,
            "handlers.py": "from __main__ import app\n" + WORK,
        },
        ["run.py"],
    ),
}


async def run(deployment, files, command):
    for name, source in files.items():
        path = deployment.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    process = deployment.python(*command)
    assert await exit_code(process) == 0
    return process.output()


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_a_child_imports_modules_in_the_workers_order(app, deployment, layout):
    job = await app.now("work")
    output = await run(deployment, *LAYOUTS[layout])
    job = await app.get(job.id)
    assert (job.error, job.result) == (None, "ran")
    assert "do not run" not in output


async def test_the_worker_names_each_folder_whose_modules_it_did_not_import(deployment):
    files = {
        "jobs/__init__.py": APP + "import jobs.helpers.text",
        "jobs/reports/daily/send.py": "raise SystemExit(5)",
        "jobs/shop/__init__.py": "",
        "jobs/shop/mail/send.py": "",
        "jobs/helpers/text.py": "",
        "jobs/templates/mail.html": "",
        "jobs/.ipynb_checkpoints/old.py": "",
    }
    lines = (await run(deployment, files, WORKER)).split("The folder ")[1:]
    assert [line.split(" has no __init__.py")[0] for line in lines] == [
        "jobs/reports",
        "jobs/shop/mail",
    ]


@pytest.mark.parametrize("command", [["run.py"], ["-m", "run"]])
async def test_the_worker_names_the_jobs_on_a_second_import_of_its_script(deployment, command):
    files = {
        "run.py": APP + "app.job('own')(lambda: None)\nimport handlers" + DRAIN,
        "handlers.py": "from run import app\n" + WORK,
    }
    output = await run(deployment, files, command)
    assert 'These jobs do not run: work. The main script was imported again as "run"' in output
