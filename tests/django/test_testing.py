import psutil
import pytest

from tests.support.pages import block
from tests.support.processes import exit_code, gone
from tests.support.waiting import until

PAGE = "how-to/use-with-django.md"
MODELS = """
    from django.db import models

    class Order(models.Model):
        confirmed = models.BooleanField(default=False)
"""
JOBS = """
    from django.db import close_old_connections, connection, transaction
    from scheduler import current_job

    @app.job
    async def count():
        return await Order.objects.acount()

    @app.job
    async def count_in_a_step():
        return await current_job().step("count", Order.objects.count)

    @app.job(run_in="process")
    def count_in_a_child():
        return Order.objects.count()

    @app.job
    def closes():
        close_old_connections()
        connection.close()

    @app.job
    def breaks(pk):
        Order.objects.create(pk=pk)

    @app.job
    def places():
        with transaction.atomic(durable=True):
            confirm.options(on_commit=True).sync.now(Order.objects.create().pk)

    app.job("fails")(lambda: 1 / 0)

    @app.on("failed", name="fails")
    def note(event):
        with transaction.atomic():
            Order.objects.create(confirmed=True)

    count.sync.now()  # Before any test has begun.
"""
CASES = """
    from django.db import transaction
    from django.test import SimpleTestCase, TestCase
    from scheduler.django import app
    from shop.jobs import *

    class Simple(SimpleTestCase):
        def test_adding_a_job(self):
            self.assertEqual(app.sync.get(count.sync.now().id).state, "queued")

    class Plain(TestCase):
        async def test_adding_a_job(self):
            self.assertEqual((await app.get((await count.now()).id)).state, "queued")

    class Running(JobsTestCase):
        @classmethod
        def setUpTestData(cls):
            cls.order = Order.objects.create()
            count.sync.now()
            count.options(on_commit=True).sync.now()

        def setUp(self):
            self.assertEqual(self.scheduler_test.sync.enqueued(), [])

        def test_listeners_take_turns_with_handlers_and_have_ended_after_a_drain(self):
            for _ in range(15):
                app.sync.now("fails")
                count.sync.now()
            self.scheduler_test.sync.drain()
            self.assertEqual(Order.objects.filter(confirmed=True).count(), 15)
            self.assertEqual(app.sync.count(name="count", state="succeeded"), 15)

        def test_every_kind_of_handler_sees_the_rows_and_none_breaks_the_connection(self):
            closes.sync.now()
            broken = breaks.sync.now(self.order.pk)
            jobs = [one.sync.now() for one in (count, count_in_a_step, count_in_a_child)]
            self.scheduler_test.sync.drain()
            self.assertEqual([app.sync.result(job) for job in jobs], [1, 1, 1])
            self.assertIn("IntegrityError", app.sync.get(broken.id).error)
            self.assertEqual(Order.objects.count(), 1)

        async def test_async(self):
            await Order.objects.acreate()
            jobs = [await count.options(on_commit=True).now(), await count_in_a_child.now()]
            await self.scheduler_test.drain()
            self.assertEqual([await app.result(job) for job in jobs], [2, 2])

        def test_on_commit(self):
            later = count.options(on_commit=True).sync
            with self.captureOnCommitCallbacks(execute=True):
                captured = later.now()
            kept = later.now()
            with transaction.atomic():
                later.now()
                transaction.set_rollback(True)
            transaction.on_commit(self.fail)
            ids = [job.id for job in self.scheduler_test.sync.enqueued()]
            self.assertEqual(ids, [captured.id, kept.id])

        def test_the_transactions_of_handlers_do_not_mix(self):
            for _ in range(5):
                places.sync.now()
            self.scheduler_test.sync.drain()
            self.assertEqual(Order.objects.filter(confirmed=True).count(), 5)
"""
FUNCTIONS = """
    def test_adding_a_job():
        assert app.sync.get(count.sync.now().id).state == "queued"

    def test_the_fixture(scheduler_test, db):
        assert scheduler_test.sync.enqueued() == []
        places.sync.now()
        scheduler_test.sync.drain()
        assert Order.objects.get().confirmed
"""


@pytest.fixture
def shop(project, replica_set, db):
    project.write("settings.py", 'DATABASES["default"]["TEST"] = {"NAME": "test.sqlite3"}\n')
    project.write("shop/models.py", MODELS)
    project.write("shop/jobs.py", block(PAGE, "# shop/jobs.py"))
    project.write("shop/jobs.py", JOBS)
    project.write("shop/tests.py", block(PAGE, "(JobsTestCase)"))
    project.write("shop/tests.py", CASES)
    project.settings = {"test_mongo_url": replica_set.url}
    yield project
    assert db.jobs.count_documents({}) == 0


async def test_manage_py_test_runs_jobs_on_throwaway_databases_with_no_pytest(shop, mongo):
    shop.write("pytest.py", "raise ImportError")
    before = set(mongo.list_database_names())
    assert "Ran 8 tests" in await shop.run("test", "--parallel", "2")
    assert not [name for name in {*mongo.list_database_names()} - before if "scheduler" in name]


async def test_pytest_django_runs_jobs_on_throwaway_databases(shop, postgresql):
    shop.write("settings.py", f"DATABASES = {{'default': {postgresql.django!r}}}")
    shop.write("shop/tests.py", FUNCTIONS)
    process = shop.python("-m", "pytest", "--ds=settings", "shop/tests.py")
    assert await exit_code(process) == 0
    assert "10 passed" in process.output()


async def test_a_runner_of_ones_own_gets_a_server_that_ends_when_it_is_killed(project, db):
    source = """if True:
        import time
        from django.test.utils import setup_test_environment
        from scheduler.django import app
        setup_test_environment()
        print(app.sync.now("mail").state, flush=True)
        time.sleep(100)
    """
    process = project.manage("shell", "-c", source)
    await until(lambda: "queued\n" in process.output())
    children = psutil.Process(process.pid).children()
    assert "mongod" in [child.name() for child in children]
    process.kill()
    await until(lambda: all(gone(child.pid) for child in children))
    assert db.jobs.count_documents({}) == 0
