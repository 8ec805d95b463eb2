async def test_the_jobs_of_each_app_are_found(project):
    for module in ("jobs", "tasks"):
        source = f"from scheduler.django import app\napp.job('in-{module}')(lambda: None)"
        project.write(f"shop/{module}.py", source)
    output = await project.shell("from scheduler.django import app; print(app.worker().names)")
    assert output == "['in-jobs', 'in-tasks']\n"
