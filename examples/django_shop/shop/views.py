from django import forms
from django.db import transaction
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from examples.django_shop.shop.jobs import ship
from examples.django_shop.shop.models import Order, Product


class OrderForm(forms.Form):
    product = forms.ModelChoiceField(Product.objects.all(), empty_label=None)
    email = forms.EmailField()


class SoldOut(Exception):
    pass


@transaction.atomic
def place_order(product: Product, email: str) -> None:
    order = Order.objects.create(product=product, email=email)
    ship.options(on_commit=True).sync.now(order.pk)
    if not Product.objects.filter(pk=product.pk, stock__gt=0).update(stock=F("stock") - 1):
        raise SoldOut  # The order is rolled back, so its job is never added.


def orders(request: HttpRequest) -> HttpResponse:
    form = OrderForm(request.POST or None)
    if form.is_valid():
        try:
            place_order(**form.cleaned_data)
            return redirect("/")
        except SoldOut:
            form.add_error("product", "This is sold out.")
    latest = Order.objects.select_related("product").order_by("-pk")[:20]
    return render(request, "shop/orders.html", {"form": form, "orders": latest})
