import pytest

from scheduler.local import free_port
from scheduler.local.development import stand_in_for


@pytest.mark.parametrize(
    "url",
    [
        "mongodb://127.0.0.1:{port}",
        "mongodb://localhost:{port}/shop",
        "mongodb://LOCALHOST:{port}/?directConnection=true",
    ],
)
def test_a_plain_loopback_address_with_no_server_gets_one(url):
    port = free_port()
    assert stand_in_for(url.format(port=port)).port == port


@pytest.mark.parametrize(
    "url",
    [
        "mongodb://db.invalid:{port}",
        "mongodb+srv://db.example.invalid",
        "mongodb://user:secret@127.0.0.1:{port}",
        "mongodb://127.0.0.1:{port}/?tls=true",
        "mongodb://127.0.0.1:{port}/?replicaSet=rs0",
        "mongodb://127.0.0.1:{port},localhost:{port}",
    ],
)
def test_a_server_that_someone_set_up_is_never_replaced(url):
    assert stand_in_for(url.format(port=free_port())) is None


def test_a_server_that_answers_is_used(standalone):
    assert stand_in_for(standalone.url) is None
