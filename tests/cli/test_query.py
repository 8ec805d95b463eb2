from scheduler import current_job
from scheduler.store import listing
from tests.support.waiting import drain

HOSTILE = "[red]x[/blue] :smile: \x1b[2J\x9b\r\u202e"


def ids(ran):
    return [job["id"] for job in ran.json]


def test_a_list_goes_on_page_by_page_in_either_order(command, app, monkeypatch):
    monkeypatch.setattr("scheduler.cli.query.PAGE_SIZE", 2)
    assert command("list --json").json == []
    added = app.sync.push("a", [{}] * 5)
    app.sync.now("b")

    first = command("list a --limit 3 --json")
    assert ids(first) == added[:1:-1]
    assert f"--after-id {added[2]}" in first.err
    last = command(f"list --name a --after-id {added[2]} --json")
    assert (ids(last), last.err) == (added[1::-1], "")
    assert ids(command("list a -n 1 --all --oldest-first --json")) == added


def test_a_search_says_where_it_stopped_and_all_goes_on(command, app, monkeypatch):
    monkeypatch.setattr(listing, "MAX_SCAN", 3)
    added = app.sync.push("a", ({"n": n} for n in range(9)))
    short = command("""list --data '{"n": 0}' --json""")
    assert short.json == []
    assert "There may be more" in short.err
    assert ids(command("""list --data '{"n": 0}' --all --json""")) == added[:1]


async def test_a_failed_job_shows_its_log_and_traceback_as_text(command, app):
    @app.job("[bold]odd[/x]")
    def odd(text):
        current_job().log(f"logged {text}")
        raise ValueError(text)

    job = await odd.now(text=HOSTILE)
    await drain(app)

    shown, listed = command(f"show {job.id}").out, command("list --state FAILED").out
    assert "| logged [red]x[/blue] :smile: \\x1b[2J" in shown
    assert "raise ValueError(text)" in shown
    assert "ValueError: [red]x[/blue] :smile: \\x1b[2J" in listed
    assert len(listed.splitlines()) == 2
    for text in (shown, listed, command("stats").out, command("list --json").out):
        assert "[bold]odd[/x]" in text
        assert text.replace("\n", "").isprintable()
    assert command(f"show --id {job.id} --json").json["data"] == {"text": HOSTILE}


def test_show_explains_a_wait_and_finds_a_schedule_by_name(command, app):
    parent = app.sync.now("parent")
    child = app.sync.now("child", after=parent)
    schedule = app.sync.every("1 hour", "tick")
    app.sync.now("tick")

    assert f"  {parent.id} parent queued\n" in command("show child").out
    assert "waits for its parents" in command(f"show {child.id} --json").json["reasons"][0]
    assert command("show tick --json").json["id"] == schedule.id
    assert ids(command(f"show {child.id} {parent.id} --json")) == [child.id, parent.id]
    assert command("show nothing") == (1, "", "Error: There is no job with name 'nothing'.\n")


def test_list_selects_by_id_as_the_other_commands_do(command, app):
    first, _ = app.sync.push("a", [{}] * 2)
    assert [job["id"] for job in command(f"list --id {first} --json").json] == [first]


def test_a_list_takes_several_names_and_pages_in_the_order_of_due_times(command, app):
    third, first, second = (app.sync.schedule(f"{n}h", name).id for n, name in ["3a", "1b", "2a"])
    app.sync.now("c")
    page = command("list a b --order due --limit 2 --json")
    assert ids(page) == [first, second]
    after = page.err.split("add ")[1].split(",")[0]
    assert ids(command(f"list a b --order due {after} --json")) == [third]
    app.sync.disable(id=second)
    assert ids(command("list --disabled --json")) == [second]


def test_ids_prints_every_selected_id_on_its_own_line(command, app):
    added = app.sync.push("a", [{}] * 60)
    app.sync.now("b")
    assert command("ids a").out.splitlines() == command("ids a --json").json == added
    assert command("ids c") == (0, "", "")
