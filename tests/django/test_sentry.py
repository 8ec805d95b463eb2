from tests.support.sentry import events, set_up_sentry


async def test_sentry_in_the_settings_gets_each_failure_once(app, project):
    project.write("settings.py", set_up_sentry(logging=True))
    project.write(
        "shop/jobs.py",
        """
        from scheduler.django import app

        @app.job
        def on_thread():
            raise KeyError

        @app.job(run_in="process")
        def in_process():
            raise KeyError
        """,
    )
    ids = {name: (await app.now(name)).id for name in ("in_process", "on_thread")}
    await project.run("scheduler", "worker", "--drain")
    tags = [event["tags"] for event in events(project)]
    assert sorted((one["job"], one["job_id"]) for one in tags) == list(ids.items())
