from django.db import models


class Product(models.Model):
    name: "models.CharField[str, str]" = models.CharField(max_length=100, primary_key=True)
    stock: "models.IntegerField[int, int]" = models.IntegerField()

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    product: "models.ForeignKey[Product, Product]" = models.ForeignKey(Product, models.PROTECT)
    email: "models.EmailField[str, str]" = models.EmailField()
    shipped: "models.BooleanField[bool, bool]" = models.BooleanField(default=False)
