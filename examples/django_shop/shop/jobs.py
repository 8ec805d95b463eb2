from examples.django_shop.shop.models import Order
from examples.django_shop.shop.tasks import send_receipt
from scheduler.django import app


@app.job(retry=5)
def ship(order_id: int) -> None:
    """A second run changes no row. At worst it sends the receipt again."""
    Order.objects.filter(pk=order_id).update(shipped=True)
    send_receipt.enqueue(order_id)
