import os
import re
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.waiting import until
from tests.web.test_dashboard_command import TOKEN, start

PAGE = Path(__file__).parents[2] / "docs/how-to/move-from-agenda.md"


@pytest.mark.skipif(not shutil.which("node"), reason="It needs node.")
async def test_the_pages_node_example_adds_its_jobs(deployment, app):
    script = deployment.folder / "add.mjs"
    script.write_text(re.search(r"^```js\n(.*?)^```", PAGE.read_text(), re.M | re.S)[1])
    server = start(deployment, "--port", "0", dashboard_token=TOKEN)
    url = (await until(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.output())))[0]
    env = os.environ | {"JOBS_URL": url, "JOBS_TOKEN": TOKEN}
    subprocess.run(["node", script], env=env, check=True, timeout=45)
    jobs = {job.data["to"]: job async for job in app.jobs(name="send-email")}
    later = jobs["bob"].next_run_at - jobs["ada"].next_run_at
    assert (len(jobs), jobs["bob"].key) == (2, "bob")
    assert timedelta(minutes=59) < later < timedelta(minutes=61)
