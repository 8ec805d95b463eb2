"""Adding jobs from Django's code. Each script asserts for itself, in one process."""

import pytest

from scheduler import InvalidArguments
from scheduler.django.conf import _url_of
from tests.support.pages import block

PAGE = "how-to/use-with-django.md"
MODELS = """
from django.db import models

class Order(models.Model):
    confirmed = models.BooleanField(default=False)
"""
EACH_CALL = """
import asyncio, pytest
from asgiref.sync import async_to_sync
from scheduler import InvalidArguments
from scheduler.django import app
from shop.jobs import confirm
from shop.models import Order

later = confirm.options(on_commit=True)

def add_in_each_way():
    return [
        later.sync.now(1).id,
        later.sync.schedule("in 1 hour", 2).id,
        *later.sync.push({"order_id": n} for n in (3, 4)),
        app.sync.now("confirm", {"order_id": 5}, on_commit=True).id,
        async_to_sync(later.now)(6).id,
        asyncio.run(later.now(7)).id,
        *async_to_sync(later.push)([{"order_id": 8}]),
    ]

with pytest.raises(ZeroDivisionError), atomic():
    add_in_each_way()
    1 / 0
assert app.sync.count() == 0

with atomic():
    ids = add_in_each_way()
    with pytest.raises(InvalidArguments, match="order_id"):
        later.sync.now("no number")
    with pytest.raises(InvalidArguments, match="No item was stored"):
        later.sync.push([{"order_id": 9}, {}])
    ids.append(later.options(after=ids[0]).sync.now(9).id)
    assert app.sync.count() == 0
    before_commit()
assert [app.sync.get(id).data["order_id"] for id in ids] == list(range(1, 10))
assert app.sync.get(ids[1]).next_run_at > app.sync.get(ids[2]).next_run_at
assert app.sync.get(later.sync.now(10).id)
"""


@pytest.fixture
def shop(project):
    project.write("shop/models.py", MODELS)
    project.write("shop/jobs.py", block(PAGE, "# shop/jobs.py"))
    return project


async def test_on_sql_a_job_is_added_only_after_the_commit(shop, postgresql):
    shop.write("settings.py", f"DATABASES = {{'default': {postgresql.django!r}}}")
    shop.write("shop/views.py", block(PAGE, "def checkout"))
    shop.write("script.py", "from django.db.transaction import atomic\nbefore_commit = int")
    shop.write("script.py", EACH_CALL)
    shop.write(
        "script.py",
        """
        import json
        from django.db import connection
        from django.utils.functional import SimpleLazyObject
        from shop.views import checkout

        with atomic():
            kept = later.sync.now(11)
            with pytest.raises(ZeroDivisionError), atomic():
                later.sync.now(12)
                1 / 0
        assert app.sync.get(kept.id) and app.sync.count() == 11

        with connection.schema_editor() as editor:
            editor.create_model(Order)
        job = app.sync.get(json.loads(checkout(None).content)["job"])
        confirm(**job.data)
        assert Order.objects.get().confirmed
        for value in (Order(), [Order()], SimpleLazyObject(Order), Order.objects.all()):
            with pytest.raises(InvalidArguments, match="pass its pk"):
                confirm.sync.now(value)
        with connection.schema_editor() as editor:
            editor.delete_model(Order)
        """,
    )
    await shop.shell("import script")


async def test_with_the_mongodb_backend_a_job_joins_the_transaction(shop, replica_set, db):
    database = {"ENGINE": "django_mongodb_backend", "HOST": replica_set.url, "NAME": db.name}
    shop.write(
        "settings.py",
        f"""
        del SCHEDULER
        DATABASES = {{"default": {database!r}}}
        DEFAULT_AUTO_FIELD = "django_mongodb_backend.fields.ObjectIdAutoField"
        """,
    )
    shop.write(
        "script.py",
        """
        from django.db import connection
        from django_mongodb_backend.transaction import atomic

        def before_commit():
            assert connection.database.jobs.count_documents({}, session=connection.session) == 9
        """,
    )
    shop.write("script.py", EACH_CALL)
    await shop.shell("import script")
    assert db.jobs.count_documents({}) == 10


@pytest.mark.parametrize(
    ("database", "url"),
    [
        ({}, "mongodb://localhost/"),
        (
            {"HOST": "db", "PORT": 1, "USER": "a@b", "PASSWORD": "p/:"},
            "mongodb://a%40b:p%2F%3A@db:1/",
        ),
        (
            {"HOST": "mongodb+srv://u:p@db/x?tls=false&w=2", "OPTIONS": {"tls": True}},
            "mongodb+srv://u:p@db/x?w=2&tls=true",
        ),
    ],
)
def test_the_backends_entry_becomes_one_url(database, url):
    assert _url_of(database) == url


async def test_on_commit_is_refused_where_it_cannot_work(app):
    with pytest.raises(InvalidArguments, match=r"needs the app of scheduler\.django"):
        await app.now("send", on_commit=True)
    with pytest.raises(InvalidArguments, match="A schedule takes no on_commit"):
        await app.every("1 hour", "send", on_commit=True)
    with pytest.raises(InvalidArguments, match="exclude each other"):
        await app.push("send", [{}], on_commit=True, session=object())
    assert await app.count() == 0
