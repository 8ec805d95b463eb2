import json

from bson import ObjectId

from tests.support.processes import exit_code


async def run(deployment, *args):
    process = deployment.python("-m", "scheduler", "import-agenda", *args)
    return await exit_code(process), process.output()


async def test_a_dry_run_lists_what_it_cannot_carry_with_job_text_as_text(five, deployment, db):
    hostile = five.named["later"] | {"_id": ObjectId(), "name": "[red]a\x1b[2J\nImported"}
    db.agendaJobs.insert_many([five.named["later"], five.named["text-data"], hostile])
    code, output = await run(deployment, "--from", "agendaJobs", "--dry-run", "--strict")
    assert (code, db.list_collection_names()) == (1, ["agendaJobs"])
    assert output.startswith("Would import: 1 (1 queued; 0 recurring)\nNot carried over: 2\n")
    assert str(five.named["text-data"]["_id"]) in output
    assert r"  [red]a\x1b[2J\nImported: A name is" in output


async def test_the_options_reach_the_import_and_json_reports_it(five, deployment, db):
    db.agendaJobs.insert_many(five.jobs)
    options = (
        "--names digest,text-*,cron*,dated --exclude cron --rename digest=mail --key digest=user"
    )
    options += " --wrap text --timezone America/New_York --agenda-version 5 --json"
    code, output = await run(deployment, *options.split())
    logged, report = map(json.loads, output.splitlines())
    assert (code, report["imported"], logged["changed"]) == (0, 5, 5)
    assert {(job["name"], job.get("key")) for job in db.jobs.find()} == {
        *(("mail", "u1"), ("mail", "u2"), ("text-data", None), ("cron-no-zone", "")),
        ("dated", ""),
    }


async def test_a_mistake_is_one_line(deployment):
    assert await run(deployment, "--rename", "old") == (
        1,
        "Error: --rename takes OLD=NEW, not 'old'.\n",
    )


async def test_a_url_given_as_the_collection_is_refused_without_its_password(deployment):
    code, output = await run(deployment, "--from", "mongodb://ada:s3cret@db/shop")
    assert (code, "s3cret" in output) == (1, False)
    assert "A URL goes in --from-url" in output
