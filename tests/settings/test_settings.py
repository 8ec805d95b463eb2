import os
import re
import socket
import tomllib
import traceback
from datetime import timedelta
from pathlib import Path

import pymongo
import pytest
from pydantic import SecretStr, ValidationError

from scheduler import Scheduler
from scheduler.errors import InvalidSchedule, InvalidSettings
from scheduler.settings import Settings, load_settings, parse_keep, read_variable

ROOT = Path(__file__).parents[2]
SHIPPED = (ROOT / "config/scheduler.toml").read_text()
TOML = Path("config/scheduler.toml")


@pytest.fixture(autouse=True)
def empty_deployment(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith("SCHEDULER_"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    Path("config").mkdir()
    Path("secrets").mkdir()
    monkeypatch.setenv("SCHEDULER_SECRETS_DIR", "secrets")


def refusal(**overrides):
    with pytest.raises(InvalidSettings) as caught:
        load_settings(**overrides)
    assert caught.value.__context__ is None
    return "".join(traceback.format_exception_only(caught.value))


def test_the_shipped_file_sets_nothing():
    TOML.write_text(SHIPPED)
    assert load_settings().model_fields_set == set()


def test_the_shipped_file_explains_every_setting_and_shows_its_true_default():
    lines = re.findall(r"^# .+\n# (\w+ = .+)$", SHIPPED, re.MULTILINE)
    assert tomllib.loads("\n".join(lines)).keys() == Settings.model_fields.keys()
    defaults = load_settings()
    TOML.write_text("\n".join(lines))
    assert load_settings().model_dump() == defaults.model_dump() | {
        "database": defaults.database_name,
        "default_lock_limit": defaults.default_concurrency,
        "dashboard_token": SecretStr("change-me"),
        "max_memory": 512_000_000,
        "max_jobs_per_process": 10_000,
        "worker_name": "billing",
    }


@pytest.mark.parametrize(
    ("typed", "size"),
    [("512MB", 512e6), ("1.5 GiB", 1.5 * 2**30), ("512Mi", 2**29), (" 2g ", 2e9), (2**30, 2**30)],
)
def test_max_memory_takes_a_size_as_people_type_it(typed, size):
    assert load_settings(max_memory=typed).max_memory == size


@pytest.mark.parametrize("typed", [512, "512", "-1GB", "1,5GB", "lots", "80%", "0MB", True])
def test_a_wrong_max_memory_says_what_to_type(typed):
    with pytest.raises(InvalidSettings, match=r'max_memory.*"512MB"'):
        load_settings(max_memory=typed)


def test_each_source_wins_over_the_ones_below_it(monkeypatch):
    TOML.write_text('collection = "toml"\nmax_concurrency = 7')
    assert load_settings().collection == "toml"
    Path("secrets/scheduler_collection").write_text("secret\n")
    assert load_settings().collection == "secret"
    Path(".env").write_text("SCHEDULER_COLLECTION=dotenv")
    assert load_settings().collection == "dotenv"
    monkeypatch.setenv("SCHEDULER_COLLECTION", "variable")
    assert load_settings().collection == "variable"
    settings = load_settings(collection="keyword")
    assert (settings.collection, settings.max_concurrency) == ("keyword", 7)


def test_a_url_counts_as_configured_even_when_it_equals_the_default(monkeypatch):
    monkeypatch.setenv("SCHEDULER_MONGO_URL", "")
    assert "mongo_url" not in load_settings().model_fields_set
    monkeypatch.setenv("SCHEDULER_MONGO_URL", "mongodb://127.0.0.1:27017")
    assert "mongo_url" in load_settings().model_fields_set


def test_variables_of_other_programs_are_left_alone(monkeypatch):
    monkeypatch.setenv("SCHEDULER_PORT", "tcp://127.0.0.1:80")
    Path(".env").write_text("API_KEY=abc\nMY_SCHEDULER_HOST=x\nKEEP=nonsense\nA: “b”\nA=1\nA=2")
    assert load_settings().model_fields_set == set()


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("process_every", "0.25", timedelta(milliseconds=250)),
        ("lock_lifetime", "1 minute 30 seconds", timedelta(seconds=90)),
        ("shutdown_timeout", "0", timedelta(0)),
        ("keep", "Forever", None),
        ("names", " send-*, backup,", ("send-*", "backup")),
        ("default_lock_limit", " 20 ", 20),
        ("timezone", "Europe/Berlin ", "Europe/Berlin"),
        ("log_level", "debug", "DEBUG"),
        ("log_format", "JSON", "json"),
    ],
)
def test_variables_are_read_as_people_type_them(monkeypatch, name, typed, value):
    monkeypatch.setenv(f"SCHEDULER_{name.upper()}", typed)
    assert getattr(load_settings(), name) == value


def test_files_saved_on_windows_read_the_same():
    TOML.write_bytes(b'\xef\xbb\xbfkeep = "2 days"\r\nnames = ["a", "b"]\r\n')
    Path(".env").write_bytes(b"\xef\xbb\xbfSCHEDULER_DATABASE=shop\r\n")
    Path("secrets/scheduler_mongo_url").write_bytes(b"\xef\xbb\xbfmongodb://db\r\n")
    settings = load_settings()
    assert (settings.keep, settings.names) == (timedelta(days=2), ("a", "b"))
    assert (settings.database, settings.mongo_url.get_secret_value()) == ("shop", "mongodb://db")


@pytest.mark.parametrize("file", [".env", "config/scheduler.toml"])
def test_a_file_that_is_not_utf8_is_named(file):
    Path(file).write_text("# nothing", encoding="utf-16")
    assert f"Cannot read {file}, line 1: it is not UTF-8 text" in refusal()


def test_broken_toml_is_refused_with_its_line():
    TOML.write_text("\nmongo_url = mongodb://ada:hunter2@db")
    message = refusal()
    assert re.search("config/scheduler.toml.*line 2.*in quotes", message)
    assert "hunter2" not in message


@pytest.mark.parametrize(
    "text",
    [
        "SCHEDULER_DATABASE=shop",
        "export scheduler_database = 'shop'  # SCHEDULER_DATABASE=old",
        'A=1\r\n\ufeffSCHEDULER_DATABASE="shop"\r\n',
        "SCHEDULER_DATABASE=shop\nSCHEDULER_DATABASE='shop'",
        "# SCHEDULER_DATABSE: old\nSCHEDULER_DATABASE=shop\nSCHEDULER_KEEP=\nSCHEDULER_APP",
        "SCHEDULER_PART=sh\nSCHEDULER_DATABASE=${SCHEDULER_PART}${NOT_SET:-op}",
        'PEM="a\nb"\nSCHEDULER_DATABASE=shop\nSCHEDULER_MONGOD=x\nSCHEDULER_TEST_MONGO_URL=y',
    ],
)
def test_dotenv_is_read_as_people_write_it(text):
    Path(".env").write_bytes(text.encode())
    settings = load_settings()
    assert (settings.database, settings.model_fields_set) == ("shop", {"database"})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("SCHEDULER_DATABSE=hunter2", "SCHEDULER_DATABSE in .+ mean 'SCHEDULER_DATABASE'"),
        ("SCHEDULER_SECRET_KEYShunter2=", "Unknown variable in"),
        ("SCHEDULER_DATABASE: hunter2", "SCHEDULER_NAME=value"),
        ("SCHEDULER_DATABASE:hunter2", "SCHEDULER_NAME=value"),
        ("SCHEDULER_DATABASE hunter2", "SCHEDULER_NAME=value"),
        ("SCHEDULER-DATABASE=hunter2", "SCHEDULER_NAME=value"),
        ("SCHEDULER_DATABASE==hunter2", "SCHEDULER_NAME=value"),
        ("export SCHEDULER_DATABASE=hunter2;", "SCHEDULER_NAME=value"),
        ('$env:SCHEDULER_DATABASE="hunter2"', "SCHEDULER_NAME=value"),
        ("set SCHEDULER_DATABASE=hunter2", "SCHEDULER_NAME=value"),
        ("  - SCHEDULER_DATABASE=hunter2", "SCHEDULER_NAME=value"),
        ('"SCHEDULER_DATABASE=hunter2"', "SCHEDULER_NAME=value"),
        ("\u200bSCHEDULER_DATABASE=hunter2", "SCHEDULER_NAME=value"),
        ('SCHEDULER_DATABASE="hunter2', "quotes in pairs"),
        ("SCHEDULER_DATABASE=\u201chunter2\u201d", "quotes would become part"),
        ("SCHEDULER_DASHBOARD_TOKEN=\u2018hunter2\u2019", "quotes would become part"),
        ("SCHEDULER_DATABASE=${hunter2}", "is not set"),
        ("A=bSCHEDULER_DATABASE=hunter2", "runs on into SCHEDULER_DATABASE"),
        ('A="b\nSCHEDULER_DATABASE=hunter2\nC="d"', "runs on into SCHEDULER_DATABASE"),
        ("SCHEDULER_APP=hunter2", "two values: .+ line 1, and"),
        ("SCHEDULER_APP=", "two values"),
        ("SCHEDULER_SECRET_KEYS=hunter2", "at least 32"),
        ("SCHEDULER_DATABASE=hunter2\r\n".encode("utf-16-le"), "not UTF-8"),
        ("SCHEDULER_DATABASE=hunter2\xe9".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_mistake_in_dotenv_is_refused_with_its_line_and_without_its_value(line, cause):
    written = line if isinstance(line, bytes) else line.encode()
    Path(".env").write_bytes(b"SCHEDULER_APP=shop:app\r\n\r\n" + written)
    message = refusal()
    assert ".env, line 3" in message
    assert re.search(cause, message)
    assert "hunter2" not in message


def test_dotenv_may_name_the_directory_of_secrets(monkeypatch):
    monkeypatch.delenv("SCHEDULER_SECRETS_DIR")
    Path(".env").write_text("SCHEDULER_SECRETS_DIR=secrets")
    Path("secrets/SCHEDULER_DATABASE").write_text("shop")
    for other in ("scheduler_database.bak", "scheduler_mongo_user", "collection"):
        Path("secrets", other).write_text("other")
    assert load_settings().model_dump(exclude_unset=True) == {"database": "shop"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("scheduler_mongo_uri", b"hunter2", "Did you mean 'scheduler_mongo_url'"),
        ("scheduler-mongo-url.txt", b"hunter2", "Did you mean 'scheduler_mongo_url'"),
        ("scheduler_dashboard_token", b'"hunter2" \r\n', "quotes"),
        ("scheduler_dashboard_token", b"SCHEDULER_DASHBOARD_TOKEN=hunter2", "with its name"),
        ("scheduler_dashboard_token", "hunter2".encode("utf-16-le"), "not UTF-8"),
        ("scheduler_secret_keys", b"hunter2" * 5 + b"\nhunter2", "at least 32"),
    ],
)
def test_a_mistake_in_a_secret_file_is_refused_without_its_value(name, content, cause):
    Path("secrets", name).write_bytes(content)
    message = refusal()
    assert f"secrets/{name}" in message
    assert cause in message
    assert "hunter2" not in message


def test_the_folder_that_docker_mounts_for_a_missing_secret_is_refused():
    Path("secrets/scheduler_mongo_url").mkdir()
    with pytest.raises(InvalidSettings, match="Cannot read secrets/scheduler_mongo_url"):
        load_settings()


def test_quotes_that_docker_leaves_in_a_variable_are_refused(monkeypatch):
    monkeypatch.setenv("SCHEDULER_COLLECTION", '"jobs"')
    assert "SCHEDULER_COLLECTION in the environment: its quotes" in refusal()


@pytest.mark.parametrize("second", ['keep = "2 days"', 'KEEP = "2 days"', "[scheduler]"])
def test_a_repeated_key_or_a_table_in_toml_is_refused_with_its_line(second):
    TOML.write_text(f'keep = "1 day"\n{second}\n')
    assert re.search("config/scheduler.toml.*line 2", refusal())


def test_secret_keys_are_shown_neither_when_right_nor_when_wrong():
    key = "hunter2" * 5
    settings = load_settings(secret_keys=f"{key}a, {key}b")
    assert [one.get_secret_value() for one in settings.secret_keys] == [f"{key}a", f"{key}b"]
    assert "hunter2" not in f"{settings!r} {settings} {settings.model_dump_json()}"
    for wrong in (f'["{key}"]', f"{key}!", [key, 7], key.encode(), {key: 1}):
        assert "hunter2" not in refusal(secret_keys=wrong)
    for line in (f"secret_keys = [{key}]", f'secret_key = "{key}"', f'secret_keys = ["{key}"'):
        TOML.write_text(line)
        assert "hunter2" not in refusal()


def test_a_missing_secrets_directory_is_refused(monkeypatch):
    monkeypatch.setenv("SCHEDULER_SECRETS_DIR", "secrest")
    assert "'secrest', which is not a directory" in refusal()


@pytest.mark.parametrize("key", ["mongo_uri", "mongoUrl", "SCHEDULER_MONGO_URL"])
def test_a_misspelt_key_gets_the_closest_name_and_its_value_stays_hidden(key):
    assert "in a keyword argument. Did you mean 'mongo_url'?" in refusal(**{key: "hunter2"})
    TOML.write_text(f'{key} = "hunter2"')
    message = refusal()
    assert f"{key!r} in config/scheduler.toml, line 1. Did you mean 'mongo_url'?" in message
    assert "hunter2" not in message


def test_every_wrong_setting_is_named_with_its_source(monkeypatch):
    monkeypatch.setenv("SCHEDULER_MAX_CONCURRENCY", "lots")
    Path(".env").write_text("SCHEDULER_KEEP=always")
    TOML.write_text('timezone = "Mars/Base"')
    message = refusal()
    assert "max_concurrency (from SCHEDULER_MAX_CONCURRENCY in the environment)" in message
    assert "keep (from SCHEDULER_KEEP in .env, line 1)" in message
    assert "timezone (from config/scheduler.toml, line 1)" in message


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("max_concurrency", 0, "whole number from 1"),
        ("default_concurrency", True, "whole number from 1"),
        ("default_lock_limit", 2.5, "whole number from 1"),
        ("process_every", 0, "zero"),
        ("operation_timeout", "soon", "soon"),
        ("shutdown_timeout", -1, "negative"),
        ("lock_lifetime", 0.4, "at least half a second"),
        ("keep", "always", '"forever"'),
        ("keep", "6M", "minutes or months"),
        ("database", "shop\u200b", "invisible character"),
        ("collection", "jobs\nold", "line break"),
        ("names", "['a', 'b']", "no brackets"),
        ("names", [1], "send-*,backup"),
        ("exclude", '["a", "b"]', "no brackets"),
        ("database", "my.shop", "1 to 63 bytes"),
        ("collection", "system.jobs", '"jobs"'),
        ("collection", "", '"jobs"'),
        ("log_level", "loud", "'DEBUG'"),
        ("log_format", "xml", "'json'"),
        ("mongo_url", "localhost:27017", "must start with mongodb://"),
        ("mongo_url", "mongodb://", "host"),
        ("mongo_url", "mongodb://db:99999", "port"),
        ("mongo_url", "mongodb+srv://db.example.com:27017", "no port"),
        ("mongo_url", "mongodb://db/?tls=true&replicaSte=rs0", "'replicaSte'"),
        ("mongo_url", "mongodb://db/?W=0", "w=0"),
        ("mongo_url", "mongodb+srv://db.example.com/?w=0", "w=0"),
    ],
)
def test_a_wrong_value_is_refused_with_the_fix(name, value, fix):
    message = refusal(**{name: value})
    assert f"Wrong setting {name} (from a keyword argument)" in message
    assert fix in message


@pytest.mark.parametrize("scheme", ["mongodb", "mongodb+srv"])
@pytest.mark.parametrize("start", ["zqx", "4711"])
@pytest.mark.parametrize("middle", ["@", "/", ":", "?", "%", "?kvj=", "@kvj/", "/kvj?"])
def test_an_unescaped_password_is_explained_and_no_part_of_it_is_shown(scheme, start, middle):
    message = refusal(mongo_url=f"{scheme}://ada:{start}{middle}wvy@db/shop")
    assert "must be escaped" in message
    assert not re.search("zqx|4711|kvj|wvy", message)


@pytest.mark.parametrize("name", sorted(Settings.model_fields.keys() - {"mongo_url"}))
def test_a_url_given_to_the_wrong_setting_keeps_its_password(name):
    url = f"mongodb://ada:{'hunter2' * 30}@db/shop"
    assert "hunter2" not in refusal(**{name: url}, mongo_uri=url)


@pytest.mark.parametrize(
    ("url", "database"),
    [
        ("mongodb://db", "scheduler"),
        ("mongodb://ada:p%40ss%2F@a:1,[::1]:2/shop?replicaSet=rs0&w=1", "shop"),
        ("mongodb://%2Ftmp%2Fmongo.sock/shop", "shop"),
        ("mongodb://ada:a2V5==@db:10255/?ssl=true&appName=@shop@", "scheduler"),
        ("mongodb+srv://ada:pw@cluster.example.com/shop?srvMaxHosts=2&w=majority", "shop"),
    ],
)
def test_real_urls_are_accepted_without_the_network(monkeypatch, url, database):
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("opened a socket"))
    assert load_settings(mongo_url=url).database_name == database
    assert load_settings(mongo_url=url, database="other").database_name == "other"


def test_settings_are_frozen_and_print_no_password():
    settings = load_settings(mongo_url="mongodb://ada:hunter2@db")
    assert "hunter2" not in f"{settings!r} {settings} {settings.model_dump_json()}"
    with pytest.raises(ValidationError):
        settings.collection = "other"


def test_keep_is_a_positive_duration_or_forever():
    assert parse_keep("2 days") == timedelta(days=2)
    assert parse_keep("forever") is None
    with pytest.raises(InvalidSchedule, match="forever"):
        parse_keep(0)


def test_the_error_in_the_manual_is_the_real_one():
    TOML.write_text('mongo_uri = "mongodb://db"')
    [shown] = re.findall(r"```text\n(.+)\n```", (ROOT / "docs/reference/settings.md").read_text())
    assert shown in refusal()


def test_a_keyword_that_contradicts_the_first_argument_is_refused():
    with pytest.raises(InvalidSettings, match="mongo_url has two values"):
        Scheduler("mongodb://one", mongo_url="mongodb://two")
    with pymongo.MongoClient(connect=False) as client:
        assert Scheduler(client["shop"], database="shop").settings.database == "shop"
        with pytest.raises(InvalidSettings, match="database has two values"):
            Scheduler(client["shop"], database="other")


def test_a_variable_that_is_no_setting_is_read_from_the_env_file_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("SCHEDULER_TEST_MONGO_URL=mongodb://one\n")
    assert read_variable("test_mongo_url") == "mongodb://one"
