"""A task of Django's own API, which knows nothing of the scheduler."""

from typing import TYPE_CHECKING

import django
from django.core.mail import send_mail

from examples.django_shop.shop.models import Order

if TYPE_CHECKING or django.VERSION < (6, 0):
    from django_tasks import task
else:
    from django.tasks import task


@task()
def send_receipt(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    send_mail(f"Order {order.pk}", f"Your {order.product} is on its way.", None, [order.email])
