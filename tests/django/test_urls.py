from tests.support.pages import block
from tests.support.processes import exit_code

SETTINGS = """
    INSTALLED_APPS += [f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")]
    MIDDLEWARE = [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ]
    ROOT_URLCONF, ALLOWED_HOSTS, LOGIN_URL = "urls", ["shop.test"], "/enter/"
"""
VISITS = """
    import asyncio, re, sys, httpx, pymongo
    from unittest.mock import patch
    from django.contrib.auth.models import User
    from django.core.asgi import get_asgi_application
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.test import Client
    from django.urls import reverse
    from scheduler import InvalidSettings
    from scheduler.django import app

    call_command("migrate", verbosity=0)
    assert reverse("scheduler:dashboard") == "/jobs/" and "fastapi" not in sys.modules

    def log_in(name, **fields):
        client = Client(headers={"host": "shop.test"})
        client.force_login(User.objects.create(username=name, **fields))
        return client

    staff, customer = log_in("staff", is_staff=True), log_in("customer")
    former = log_in("former", is_staff=True, is_active=False)

    with patch.dict(sys.modules, fastapi=None):
        try:
            staff.get("/jobs/")
        except InvalidSettings as error:
            print("Missing:", error)

    def wsgi(method, url, **more):
        transport = httpx.WSGITransport(get_wsgi_application())
        return httpx.Client(transport=transport).request(method, url, **more)

    def asgi(method, url, **more):
        transport = httpx.ASGITransport(get_asgi_application())
        return asyncio.run(httpx.AsyncClient(transport=transport).request(method, url, **more))

    class Clients(pymongo.monitoring.TopologyListener):
        count = 0
        def opened(self, event): Clients.count += 1
        description_changed = closed = lambda self, event: None

    pymongo.monitoring.register(Clients())

    for serve in (wsgi, asgi):
        for prefix in ("/jobs", "/of/7/tools"):
            def ask(user, route, json=None, **headers):
                if user:
                    headers["cookie"] = f"sessionid={user.cookies['sessionid'].value}"
                url = f"http://shop.test{prefix}{route}"
                return serve("POST" if json else "GET", url, json=json, headers=headers)

            job = {"name": "mail", "data": {"to": "Zoë"}}
            for user in (None, customer, former):
                assert ask(user, "/").headers["location"] == f"/enter/?next={prefix}/"
                assert ask(user, "/api/jobs").status_code == 403
                assert ask(user, "/api/jobs", job).status_code == 403
            for foreign in ({"origin": "http://other.test"}, {"sec-fetch-site": "same-site"}):
                assert "cross_site" in ask(staff, "/api/jobs", job, **foreign).text
            assert ask(staff, "/", host="other.test").status_code == 400

            assert ask(staff, "/api/jobs", job, origin="http://shop.test").is_success
            assert "Zoë" in ask(staff, "/jobs?name=mail").text
            assert "Zoë" not in ask(staff, "/jobs?name=other").text
            page = ask(staff, "/")
            assert "script-src 'self'" in page.headers["content-security-policy"]
            script = re.search(f'src="{prefix}(/static/dashboard.js[^"]*)', page.text)[1]
            assert ask(staff, script).headers["content-type"].startswith("text/javascript")
    print("Clients:", Clients.count)
"""


async def test_staff_alone_use_the_dashboard_under_wsgi_and_asgi(project, db):
    project.write("settings.py", SETTINGS)
    project.write("urls.py", "urlpatterns = []\n")
    project.write("urls.py", block("how-to/use-with-django.md", "scheduler.django.urls"))
    project.write(
        "urls.py",
        'urlpatterns += [path("of/<int:shop>/tools/", include("scheduler.django.urls", "other"))]',
    )
    project.write("visits.py", VISITS)
    output = await project.shell("import visits")
    assert "Missing: The dashboard is an extra" in output
    assert "Clients: 1\n" in output
    assert output.count('add by "staff from 127.0.0.1": 1 changed') == 4
    assert db.jobs.count_documents({}) == 4


async def test_under_gevent_the_dashboard_is_refused_before_it_breaks_the_site(project):
    source = """if True:
        from gevent import monkey
        monkey.patch_all()
        import django, os, types
        os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
        django.setup()
        from django.test import RequestFactory
        from scheduler.django.urls import dashboard

        request = RequestFactory().get("/")
        request.user = types.SimpleNamespace(is_active=True, is_staff=True)
        dashboard(request)
    """
    process = project.python("-c", source)
    assert await exit_code(process) == 1
    assert "cannot run under gevent" in process.output()
