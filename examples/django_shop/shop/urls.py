from typing import Annotated

import msgspec
from django.db import connection, transaction
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_POST

from shop.events import ORDERS, OrderPlaced, outbox
from shop.models import Account, Order


class Basket(msgspec.Struct):
    customer: Annotated[str, msgspec.Meta(pattern=r"^[\w-]{1,40}$")]
    pence: Annotated[int, msgspec.Meta(gt=0, le=1_000_000)]


@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    try:
        basket = msgspec.json.decode(request.body, type=Basket)
    except msgspec.DecodeError as error:
        return JsonResponse({"error": str(error)}, status=400)
    # The order and its event are committed together, even while the broker is down.
    with transaction.atomic():
        order = Order.objects.create(customer=basket.customer, pence=basket.pence)
        outbox.add_sync(connection, ORDERS, OrderPlaced(order.pk, order.customer, order.pence), key=order.customer)
    return JsonResponse({"order": order.pk}, status=201)


def show_account(request: HttpRequest, customer: str) -> JsonResponse:
    return JsonResponse({"points": get_object_or_404(Account, customer=customer).points})


urlpatterns = [path("orders", place_order), path("accounts/<customer>", show_account)]
