import json
import logging

import bson
import httpx
import pydantic
import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

from scheduler import InvalidArguments, InvalidSettings, JobFailed, Limit, current_job
from scheduler.model.encryption import Encrypted
from tests.support.processes import exit_code
from tests.support.waiting import drain

OLD_KEY, NEW_KEY = "o" * 32, "n" * 32
TOKEN = "hunter2/with 'more'"


class Login(BaseModel):
    user: str = "ada"
    password: SecretStr

    @pydantic.field_serializer("password")
    def reveal(self, password):
        return password.get_secret_value()


@pytest.fixture
def app(make_app):
    return make_app(secret_keys=OLD_KEY)


def stored(db):
    return b"".join(
        bson.encode(one) for name in db.list_collection_names() for one in raw(db, name)
    )


def raw(db, name):
    return db.client[db.name][name].find()


def define(app):
    @app.job
    def sign_in(token: SecretStr, login: Login | None = None, **more):
        return {"matches": token.get_secret_value() == TOKEN}

    return sign_in


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (SecretStr, SecretStr(TOKEN)),
        (SecretStr, SecretStr("")),
        (SecretStr | SecretBytes, SecretBytes(TOKEN.encode())),
        (object, {"a": [SecretStr(TOKEN)]}),
        (Login, Login(password=TOKEN)),
    ],
)
def test_a_secret_is_stored_encrypted_and_arrives_equal(carry, annotation, value, by_name):
    arrived, payload = carry(annotation, value, by_name=by_name)
    assert arrived == value
    assert payload.format == 2
    assert "hunter2" not in repr(payload)


async def test_a_secrets_value_is_in_no_document_log_page_or_error(app, db, caplog):
    caplog.set_level(logging.INFO)

    @app.job
    def leak(token: SecretStr, login: Login):
        value = token.get_secret_value()
        current_job().log(f"Using {value}")
        current_job().progress(1, f"Using {value!r}")
        raise ValueError(f"Refused {value}, {httpx.URL('http://x/', params={'t': value})}")

    job = await leak.now(SecretStr(TOKEN), Login(password=TOKEN))
    await drain(app)

    failed = await app.get(job)
    assert "Refused ***" in failed.error
    assert failed.to_dict()["data"]["token"] == "**********"
    transport = httpx.ASGITransport(app.dashboard(auth="none"))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as web:
        pages = [await web.get(f"{path}/{job.id}") for path in ("/jobs", "/api/jobs")]
    assert all("**********" in page.text for page in pages)
    shown = [repr(job), repr(failed), caplog.text, *(page.text for page in pages)]
    assert "hunter2" not in "".join(shown)
    assert b"hunter2" not in stored(db)


async def test_two_jobs_do_not_show_that_they_have_the_same_secret(app, db):
    await define(app).push([{"token": SecretStr(TOKEN)}] * 2)
    first, second = (job["data"]["token"] for job in raw(db, "jobs"))
    assert first != second


async def test_text_that_the_annotation_makes_a_secret_is_encrypted_too(app, db):
    job = await define(app).now(token=TOKEN, login={"password": TOKEN}, plain="x")
    assert job.data["plain"] == "x"
    assert b"hunter2" not in stored(db)
    await drain(app)
    assert await app.result(job) == {"matches": True}


async def test_without_a_key_a_secret_is_refused_and_text_is_warned_of(make_app, caplog):
    sign_in = define(make_app())
    with pytest.raises(InvalidArguments, match=r"data\.token: .* set the setting secret_keys"):
        await sign_in.now(SecretStr(TOKEN))
    for _ in range(2):
        await sign_in.now(TOKEN)
    assert caplog.text.count("stores token as plain text") == 1


@pytest.mark.parametrize(("keys", "cause"), [([], "is not set"), ([NEW_KEY], "none of the keys")])
async def test_a_wrong_or_missing_key_fails_the_run_and_loses_nothing(app, make_app, keys, cause):
    job = await define(app).now(SecretStr(TOKEN))
    define(wrong := make_app(secret_keys=keys))
    await drain(wrong)
    with pytest.raises(JobFailed, match=cause):
        await app.result(job)

    define(rotated := make_app(secret_keys=f"{NEW_KEY}, {OLD_KEY}"))
    assert await rotated.retry(id=job) == 1
    await drain(rotated)
    assert await app.result(job) == {"matches": True}


async def test_declaring_a_schedule_again_changes_it_only_for_a_new_secret_or_key(make_app, db):
    async def declare(token, keys):
        await define(make_app(secret_keys=keys)).every("1 hour", SecretStr(token))
        return db.jobs.find_one()

    first = await declare(TOKEN, [OLD_KEY])
    assert await declare(TOKEN, [OLD_KEY]) == first
    assert (await declare(TOKEN, [NEW_KEY, OLD_KEY]))["data"] != first["data"]
    assert (await declare("another", [OLD_KEY]))["data"] != first["data"]


async def test_a_snapshots_data_can_be_passed_on_but_the_mask_cannot(app):
    first = await define(app).now(SecretStr(TOKEN))
    again = await app.now("sign_in", first.data)
    with pytest.raises(InvalidArguments, match="is the mask"):
        await app.now("sign_in", json.loads(json.dumps(first.to_dict()))["data"])
    await drain(app)
    assert await app.result(again) == {"matches": True}


async def test_a_secret_result_is_encrypted_and_only_result_reveals_it(app, make_app, db):
    app.job("issue")(lambda: {"token": SecretStr(TOKEN)})
    job = await app.now("issue")
    await drain(app)
    assert await app.result(job) == {"token": SecretStr(TOKEN)}
    assert (await app.get(job)).to_dict()["result"] == {"token": "**********"}
    assert b"hunter2" not in stored(db)
    with pytest.raises(InvalidSettings, match="secret_keys"):
        await make_app().result(job)


async def test_a_secret_is_no_value_of_fair_by(app):
    @app.job(fair_by="token")
    def call(token: SecretStr): ...

    with pytest.raises(InvalidArguments, match="cannot be the value of fair_by="):
        await call.now(SecretStr(TOKEN))


async def test_a_secret_is_no_selector_per_value_or_meta(app):
    @app.job(global_limit=Limit(1, per="token"))
    def call(token: SecretStr): ...

    with pytest.raises(InvalidArguments, match="cannot be the value of per="):
        await call.now(SecretStr(TOKEN))
    with pytest.raises(InvalidArguments, match="it is a secret"):
        await app.count(data={"token": SecretStr(TOKEN)})
    with pytest.raises(InvalidArguments, match="it is a secret"):
        await app.now("any", meta={"token": SecretStr(TOKEN)})


async def test_a_child_process_gets_secrets_and_shapes_and_shows_no_secret(app, deployment, db):
    deployment.define("""
        import logging
        from datetime import date, datetime
        from pydantic import SecretStr

        @app.job(run_in="process")
        def leak(token: SecretStr, day: datetime | date):
            logging.warning("Using %s", token.get_secret_value())
            raise ValueError(f"{type(day).__name__} {token.get_secret_value()}")
    """)
    job = await app.now("leak", {"token": SecretStr(TOKEN), "day": app.clock.now().date()})
    worker = deployment.worker("--drain", secret_keys=OLD_KEY)
    assert await exit_code(worker) == 0
    assert (await app.get(job)).error == "ValueError: date ***"
    assert "Using ***" in worker.output()
    assert "hunter2" not in worker.output()
    assert b"hunter2" not in stored(db)


@pytest.mark.parametrize("by_name", [False, True])
def test_an_attribute_that_was_made_from_a_secret_is_stored_encrypted(carry, by_name):
    class Api(BaseModel):
        token: SecretStr
        _header: str = ""

    api = Api(token=TOKEN)
    api._header = f"Bearer {TOKEN}"
    arrived, payload = carry(Api, api, by_name=by_name)
    assert arrived == api
    assert isinstance(payload.shapes["x"], Encrypted)


async def test_a_schedule_with_an_encrypted_shape_is_unchanged_when_declared_again(app, db):
    sign_in = define(app)
    arguments = (SecretStr(TOKEN), Login(password=TOKEN))
    await sign_in.every("1 hour", *arguments)
    before = list(raw(db, "jobs"))
    await sign_in.every("1 hour", *arguments)
    assert "shapes" in before[0]
    assert list(raw(db, "jobs")) == before
