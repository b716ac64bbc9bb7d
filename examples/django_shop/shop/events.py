import os

import msgspec
from django.db import connection

from redrive.outbox import Inbox, Outbox

ORDERS = os.environ.get("ORDERS_TOPIC", "orders")

outbox = Outbox(connection)
inbox = Inbox(connection, "loyalty")


class OrderPlaced(msgspec.Struct):
    id: int
    customer: str
    pence: int
