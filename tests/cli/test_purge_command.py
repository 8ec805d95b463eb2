async def test_purge_reports_asks_and_is_logged(command, app, make_app):
    for name in ("old", "old", "here"):
        app.sync.now(name)
    app.job("here")(lambda: None)
    refused = command("purge --yes --grace 0")
    assert (refused.code, "No live worker" in refused.err) == (1, True)
    fleet = make_app()
    fleet.job("mail")(lambda: None)
    async with fleet.worker():
        assert "Left 'old'. One of its jobs was added" in command("purge --dry-run").err
        dry = command("purge --dry-run --grace 0")
        assert dry.out.split() == ["NAME", "JOBS", "old", "2", "Would", "remove", "2", "jobs."]
        unasked = command("purge --grace 0")
        assert (unasked.code, app.sync.count(), command.audit) == (1, 3, [])
        assert "This would remove 2 jobs" in unasked.err
        assert command("purge --grace 0 --yes --json").json == {
            "removed": {"old": 2},
            "kept": {"here": "This app defines it."},
            "dry_run": False,
        }
    (logged,) = command.audit
    assert (logged["action"], logged["selection"]["name"], logged["changed"]) == (
        "purge",
        ["old"],
        2,
    )
    assert app.sync.count() == 1
