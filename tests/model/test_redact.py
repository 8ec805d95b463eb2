import pytest

from scheduler.model.redact import redact
from tests.support.waiting import drain


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("at mongodb+srv://ada:pw@db/shop.", "at mongodb+srv://ada:***@db/shop."),
        ("mongodb://ada:p@s/s:w?d@a:1,b:2", "mongodb://ada:***@a:1,b:2"),
        ("mongodb://ada:123/x@db", "mongodb://ada:***@db"),
        ("redis://:pw@cache", "redis://:***@cache"),
        ("smtp://ada@example.com:pw@mail", "smtp://ada@example.com:***@mail"),
        ("['a://u:p@h','https://v:q@i']", "['a://u:***@h','https://v:***@i']"),
        ("a://h:1/?keyFilePassword=p@w&w=1", "a://h:1/?keyFilePassword=***&w=1"),
        ("a://h/?props=AWS_SESSION_TOKEN:abc", "a://h/?props=AWS_SESSION_TOKEN:***"),
    ],
)
def test_the_password_of_any_url_is_masked(text, masked):
    assert redact(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "mongodb://db:27017/shop, said ada@example.com",
        "ssh://git@example.com:22/repo",
        "https://example.com:8443/users/@ada",
        "https://example.com/a:b@c",
        "max_tokens=100, key=u1, ?monkey=1&sort_key=name",
        "KeyError: 'api_key'",
        "Invalid token: expired",
        "api_key: Field required",
        "Bearer token is missing",
        'WWW-Authenticate: Bearer realm="api"',
        "if token==other or password == '':",
    ],
)
def test_text_with_no_password_is_unchanged(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "piece", ["a", "://a:", ":", "@", "?pass", "&", "token", "token: ", "bearer", " "]
)
def test_a_megabyte_of_near_misses_is_read_in_one_pass(piece):
    text = "x://" + piece * (1_000_000 // len(piece))
    assert redact(text) == text


@pytest.mark.parametrize("piece", ["token=", "token='", 'token:"\\', "Bearer  ", "token: 1"])
def test_a_megabyte_of_labels_is_read_in_one_pass(piece):
    assert "hunter2" not in redact(piece * (1_000_000 // len(piece)) + "\n\n ?key=hunter2")


@pytest.mark.parametrize(
    "masked",
    [
        "401 for url 'https://api.example.com/v1?q=a&api_key=***'",
        "Max retries exceeded with url: /v1?key=***&q=a (Caused by a timeout)",
        "https://b.example.com/a?X-Amz-Credential=***&X-Amz-Signature=***&sig=***",
        "https://example.com/?next=%2Fa%3Faccess_token%3D***",
        "grant_type=refresh&refresh_token=***&clientSecret=***",
        "host=db password=*** user=ada",
        "SCHEDULER_SECRET_KEYS=***",
        "Client(api_key='***', retries=2)",
        "{'Authorization': '***', b'x-api-key': b'***', 'token': ['***']}",
        '{"access_token":"***","expires_in":60}',
        r'"{\"password\": \"***\"}"',
        "Illegal header value b'Bearer ***'",
        "Authorization: Bearer ***\nX-Api-Key: ***\nAccept: */*",
        "authorization: Basic *** was refused",
        "Authorization=Bearer ***",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "eyJh.b-G_c/i+O9==", "token-of-a-long-kind-too"])
def test_a_value_that_is_labelled_as_a_secret_is_masked(masked, secret):
    assert redact(masked.replace("***", secret)) == masked
    assert redact(masked) == masked


def test_a_quoted_secret_is_masked_to_its_closing_quote():
    assert redact(r"""password="a b\"c'd" user=ada""") == 'password="***" user=ada'


async def test_a_token_in_an_error_is_neither_stored_nor_logged(app, db, caplog):
    @app.job
    def call():
        raise OSError("401 for /v1?api_key=hunter2 with Bearer hunter2")

    job = await call.now()
    await drain(app)
    assert (await app.get(job.id)).error == "OSError: 401 for /v1?api_key=*** with Bearer ***"
    assert "api_key=***" in caplog.text
    assert "hunter2" not in f"{db.jobs.find_one()} {caplog.text}"
