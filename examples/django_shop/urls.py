from django.contrib import admin
from django.urls import include, path

from examples.django_shop.shop import views

urlpatterns = [
    path("", views.orders),
    path("admin/", admin.site.urls),
    path("jobs/", include("scheduler.django.urls")),  # for staff only
]
