import os
from contextlib import ExitStack

import pytest
from pymongo import MongoClient

from scheduler.local import LocalMongoError, Mongod, binary, find_mongod, free_port, initiate
from scheduler.local.mongod import dev_server_for
from tests.support.servers import throwaway_mongod


@pytest.mark.parametrize("end", [Mongod.stop, Mongod.kill])
def test_a_replica_set_comes_back_on_its_port_with_its_data(end):
    with throwaway_mongod("again") as server:
        url = initiate(server)
        with MongoClient(url) as client:
            client.shop.orders.insert_one({"_id": 1})
        end(server)
        assert server.pid is None

        server.start()

        assert initiate(server) == url
        with MongoClient(url) as client:
            assert client.shop.orders.find_one() == {"_id": 1}


def test_three_members_elect_a_new_primary_when_theirs_dies():
    with ExitStack() as stack:
        members = [stack.enter_context(throwaway_mongod("three")) for _ in range(3)]
        client = stack.enter_context(MongoClient(initiate(*members, election_timeout=1), w=3))
        client.shop.orders.insert_one({"_id": 1})
        first = client.admin.command("hello")["me"]

        next(member for member in members if member.address == first).kill()

        assert client.shop.orders.find_one() == {"_id": 1}
        assert client.admin.command("hello")["me"] != first


def test_the_server_starts_where_glibc_is_told_to_leave_rseq_to_it(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0")  # As MongoDB's manual advises.
    monkeypatch.setenv("SCHEDULER_MONGOD", str(find_mongod()))
    with throwaway_mongod() as server, MongoClient(server.url) as client:
        assert client.admin.command("ping")["ok"]


def test_a_data_directory_tells_its_release(standalone):
    with MongoClient(standalone.url) as client:
        major = client.server_info()["versionArray"][0]
    assert binary.version_of_data(standalone.directory) == ((7, 0) if major == 7 else (8, 0))


def test_the_server_listens_on_loopback_alone(standalone):
    with MongoClient(standalone.url) as client:
        assert client.admin.command("getCmdLineOpts")["parsed"]["net"]["bindIp"] == "127.0.0.1"


def test_the_server_is_out_of_reach_of_the_terminals_ctrl_c(standalone):
    assert os.getsid(standalone.pid) != os.getsid(0)


def test_another_server_on_the_port_is_not_mistaken_for_ours(standalone, tmp_path):
    server = Mongod(tmp_path, port=standalone.port)
    with pytest.raises(LocalMongoError, match="Address already in use"):
        server.start()
    assert server.pid is None


def test_a_wrong_argument_is_named(tmp_path):
    with pytest.raises(LocalMongoError, match="--no-such-option"):
        Mongod(tmp_path, args=["--no-such-option"]).start()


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
    assert dev_server_for(url.format(port=port)).port == port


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
    assert dev_server_for(url.format(port=free_port())) is None


def test_a_server_that_answers_is_used(standalone):
    assert dev_server_for(standalone.url) is None
