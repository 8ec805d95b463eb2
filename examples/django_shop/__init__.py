"""A Django shop. Run with: python -m examples.django_shop.manage demo"""
