"""Run with: python -m examples.django_shop.manage test examples.django_shop"""

# ruff: noqa: PT009

from django.core import mail

from examples.django_shop.shop.models import Order, Product
from scheduler.django.testing import JobsTestCase


class OrderTests(JobsTestCase):
    def order_a_lamp(self, stock: int) -> None:
        Product.objects.create(name="lamp", stock=stock)
        self.client.post("/", {"product": "lamp", "email": "ada@example.com"})

    def test_an_order_is_shipped_with_a_receipt(self) -> None:
        self.order_a_lamp(stock=1)
        self.assertFalse(Order.objects.get().shipped)
        self.scheduler_test.sync.drain()
        self.assertTrue(Order.objects.get().shipped)
        self.assertEqual([one.to for one in mail.outbox], [["ada@example.com"]])

    def test_an_order_that_is_rolled_back_adds_no_job(self) -> None:
        self.order_a_lamp(stock=0)
        self.assertFalse(Order.objects.exists())
        self.assertEqual(self.scheduler_test.sync.enqueued("ship"), [])
