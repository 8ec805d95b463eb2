import json
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs/how-to/adapt-the-examples.md"


def test_a_worker_process_pulses_and_sends_the_mail_of_the_manual(shop, inbox):
    [example] = re.findall(r"```python\n(.+?)```", MANUAL.read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-c", example], check=True)
    command = [sys.executable, "-m", "scheduler", "worker"]
    lines = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            for line in worker.stderr:
                lines.append(json.loads(line))
                if lines[-1]["logger"] == "jobs.pulse" and inbox:
                    break
        finally:
            worker.terminate()
        assert worker.wait() == 0
    pulse = shop.jobs.find_one({"name": "pulse"})
    assert (lines[-1]["job"], lines[-1]["job_id"]) == ("pulse", str(pulse["_id"]))
    assert {line["level"] for line in lines} == {"INFO"}
    assert [each.to for each in inbox] == [["you@example.com"]]


async def test_with_nothing_configured_every_example_runs_and_none_fails(load_examples, tmp_path):
    jobs = load_examples()
    jobs.emails.register("a@example.com", "A")
    async with jobs.app.worker() as worker:
        await worker.drain()
        jobs.app.clock.advance(timedelta(days=32))
        await worker.drain()
    ran = {job.name: job.error async for job in jobs.app.jobs() if job.runs}
    assert ran == dict.fromkeys(
        ["pulse", "send-welcome", "send-reminder", "bill-month", "export-collection"]
    )
    assert list(tmp_path.iterdir()) == []
