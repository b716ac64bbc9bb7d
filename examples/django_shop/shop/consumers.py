from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from django.db import connection, transaction
from django.db.models import F

from redrive import App, Message
from shop.events import ORDERS, OrderPlaced, inbox, outbox
from shop.models import Account


@asynccontextmanager
async def lifespan() -> AsyncIterator[None]:
    async with outbox.relaying(app), inbox:
        yield


app = App("loyalty", lifespan=lifespan)


@app.consumer(ORDERS)
def award_points(order: OrderPlaced, message: Message) -> None:
    # The mark and the points are committed together, so a repeated message awards nothing.
    with transaction.atomic():
        if inbox.first_time_sync(connection, message):
            Account.objects.get_or_create(customer=order.customer)
            Account.objects.filter(customer=order.customer).update(points=F("points") + order.pence // 10)
