"""`scheduler dashboard` behind nginx, with TLS and a path prefix, set up as the docs say."""

import os
import re
import shutil
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from scheduler.local.mongod import HOST, free_port
from tests.support.waiting import PATIENCE, until

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
TOKEN = "0123456789abcdef-for-tests"
PAGE = Path(__file__).parents[2] / "docs/operations/http-api.md"
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen {address} ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        {location}
    }}
}}
"""
CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
    f"-subj /CN=test -addext subjectAltName=IP:{HOST} -keyout key.pem -out cert.pem"
)

pytestmark = pytest.mark.skipif(not NGINX and "CI" not in os.environ, reason="There is no nginx.")


@pytest.fixture
def server(deployment):
    options = ("--port", "0", "--root-path", "/jobs")
    return deployment.python("-m", "scheduler", "dashboard", *options, dashboard_token=TOKEN)


@pytest.fixture
async def browser(server, tmp_path):
    upstream = (await until(lambda: re.search(r"127\.0\.0\.1:\d+", server.output())))[0]
    location = re.search(r"```nginx\n(.*?)```", PAGE.read_text(), re.S)[1]
    address = f"{HOST}:{free_port()}"
    config = CONFIG.format(address=address, location=location.replace("127.0.0.1:8000", upstream))
    (tmp_path / "nginx.conf").write_text(config)
    subprocess.run(CERTIFICATE.split(), cwd=tmp_path, check=True, capture_output=True)
    client = httpx.AsyncClient(
        base_url=f"https://{address}",
        headers={"origin": f"https://{address}"},
        # Another address than the proxy's own, to show that the server learns it.
        transport=httpx.AsyncHTTPTransport(
            verify=ssl.create_default_context(cafile=tmp_path / "cert.pem"),
            local_address="127.0.0.2",
        ),
        follow_redirects=True,
        timeout=PATIENCE,
    )

    async def answers():
        with suppress(httpx.ConnectError):
            return (await client.get("/jobs/healthz")).is_success

    with subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            async with client:
                await until(answers)
                yield client
        finally:
            nginx.kill()


async def test_an_operator_signs_in_changes_a_job_and_signs_out(app, server, browser):
    job = await app.schedule("in 1 day", "a")
    form = (await browser.get("/jobs/jobs/?name=a")).text
    action, target = (re.search(f'{at}="([^"]+)', form)[1] for at in ("action", '"next" value'))
    page = await browser.post(action, data={"token": TOKEN, "next": target})
    assert page.url == browser.base_url.join("/jobs/jobs?name=a")
    assert job.id in page.text
    cookie, *attributes = page.history[0].headers["set-cookie"].split("; ")
    assert {"Secure", "HttpOnly", "Path=/jobs"} <= set(attributes)
    for link in set(re.findall(r' (?:href|src)="([^"#]+)"', page.text)):
        assert (await browser.get(link.replace("&amp;", "&"))).status_code == 200, link

    cancel = {"url": "/jobs/api/jobs/cancel", "json": {"id": job.id}}
    foreign = await browser.post(**cancel, headers={"origin": "https://example.com"})
    assert foreign.status_code == 403
    assert (await browser.post(**cancel)).json() == {"changed": 1}
    assert re.search(r'"by": "session \w{8} from 127\.0\.0\.2"', server.output())

    assert "Dashboard token" in (await browser.post("/jobs/logout")).text
    assert (await browser.get("/jobs/api/jobs", headers={"cookie": cookie})).status_code == 401
