import re

from tests.support.processes import exit_code
from tests.support.waiting import until

MANAGE = "examples.django_shop.manage"


async def test_one_command_runs_the_shop_and_its_own_tests_pass(
    serve, examples, app, replica_set, monkeypatch
):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setenv("SCHEDULER_TEST_MONGO_URL", replica_set.url)
    tests = examples.python("-m", MANAGE, "test", "examples.django_shop")
    http = await serve(MANAGE, "demo", "--port=0")

    async def post(path, **fields):
        await http.get(path)
        form = fields | {"csrfmiddlewaretoken": http.cookies["csrftoken"]}
        return await http.post(path, data=form)

    assert "sold out" in (await post("/", product="piano", email="ada@example.com")).text
    await post("/", product="lamp", email="ada@example.com")
    await until(lambda: "Your lamp is on its way." in http.server.output())
    assert "lamp: shipped" in (await http.get("/")).text
    assert len([job async for job in app.jobs(name="ship")]) == 1

    assert (await http.get("/jobs/")).status_code == 302
    password = re.search(r"as staff with (\S+)", http.server.output())[1]
    await post("/admin/login/", username="staff", password=password)
    assert (await http.get("/jobs/")).status_code == 200

    http.server.terminate()
    assert await exit_code(http.server) == 0
    assert re.search(r"Worker \S+ stopped", http.server.output())
    assert await exit_code(tests) == 0
    assert "Ran 2 tests" in tests.output()
