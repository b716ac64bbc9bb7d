from django.db import models


class Order(models.Model):
    customer = models.TextField()
    pence = models.PositiveIntegerField()


class Account(models.Model):
    customer = models.TextField(primary_key=True)
    points = models.PositiveBigIntegerField(default=0)
