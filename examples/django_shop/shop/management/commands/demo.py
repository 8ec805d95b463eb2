import secrets
import signal
import subprocess
import sys
from typing import Any

from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandParser, call_command

from examples.django_shop.shop.models import Product


class Command(BaseCommand):
    help = "Fill the shop, and run its server and a worker. MongoDB is started if none answers."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: str, **options: Any) -> None:
        call_command("migrate", run_syncdb=True, verbosity=0)
        for name, stock in {"lamp": 100, "piano": 0}.items():
            Product.objects.get_or_create(name=name, defaults={"stock": stock})
        staff, _ = User.objects.get_or_create(username="staff", is_staff=True)
        staff.set_password(password := secrets.token_urlsafe(9))
        staff.save()
        self.stdout.write(f"For the dashboard, log in as staff with {password}")

        signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the worker is stopped too.
        manage = [sys.executable, "-m", "examples.django_shop.manage"]
        with subprocess.Popen(
            [*manage, "scheduler", "dev", "--no-dashboard", "--no-reload"]
        ) as dev:
            try:
                call_command("runserver", f"127.0.0.1:{options['port']}", use_reloader=False)
            finally:
                dev.terminate()
