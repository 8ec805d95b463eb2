"""For a demonstration on loopback. Only the first part is about jobs."""

import os

import django
from django.core.management.utils import get_random_secret_key

INSTALLED_APPS = ["scheduler.django", "examples.django_shop.shop"]
SCHEDULER = {"MONGO_URL": os.environ.get("MONGO_URL", "mongodb://127.0.0.1:27017/django_shop")}
TASKS = {"default": {"BACKEND": "scheduler.django.Backend", "OPTIONS": {"*": {"retry": 5}}}}
if django.VERSION < (6, 0):
    INSTALLED_APPS += ["django_tasks"]

DEBUG = True
SECRET_KEY = get_random_secret_key()
ROOT_URLCONF = "examples.django_shop.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": "django_shop.sqlite3",
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},  # The server and the worker both write.
    }
}
INSTALLED_APPS += [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
