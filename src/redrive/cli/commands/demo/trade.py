"""The app behind `demo --console`: a shop whose trade, and troubles, go on for as long as it runs."""

import asyncio
import itertools
import math
import random
import time

import msgspec

from redrive.app import App
from redrive.cli.commands.demo.shop import app_name
from redrive.errors import Unavailable
from redrive.guard import Breaker, Guard
from redrive.message import Message
from redrive.policy.backoff import Backoff
from redrive.policy.rule import Rule
from redrive.policy.steps import DeadLetter, Pause, Retry
from redrive.policy.table import Policy

# Customers come and go, so that those parked behind a bad order never become the whole shop.
_ACTIVE_CUSTOMERS, _ORDERS_EACH = 150, 10
_TICK = 0.1
# Payments is down for the last seconds of each cycle.
_CYCLE, _OUTAGE = 40.0, 7.0
# So that there is something to look at from the first moment.
_OPENING_ORDERS = 600


class Order(msgspec.Struct):
    """The body of a message in the running shop."""

    id: int
    pence: int
    currency: str
    locked: bool = False


class AccountLocked(Exception):
    """The error of an order that is retried slowly, and so shows as held."""

    __module__ = "shop"


class UnknownCurrency(Exception):
    """The error of an order that succeeds when it is replayed."""

    __module__ = "shop"


def build_shop(topic: str) -> App:
    """Returns the shop's app, whose payment service goes down at intervals."""
    app, began = App(app_name(topic)), time.monotonic()
    policy = Policy(
        Rule(Unavailable, Pause(Backoff(0.5, max=2)), Retry(20, Backoff(0.05, max=1)), DeadLetter()),
        Rule(AccountLocked, Retry(3, Backoff(10, max=20)), DeadLetter()),
        Rule(Exception, Retry(2, Backoff(0.05)), DeadLetter()),
    )

    @Guard("payments", timeout=2, breaker=Breaker())
    async def charge(order: Order) -> None:
        await asyncio.sleep(random.uniform(0, 0.04))
        if (time.monotonic() - began) % _CYCLE > _CYCLE - _OUTAGE:
            raise ConnectionRefusedError("payments refused the connection")
        if random.random() < 0.08:
            raise Unavailable("payments is busy")

    @app.consumer(topic, group="billing", policy=policy, concurrency=32, timeout=30)
    async def bill(order: Order, message: Message) -> None:
        # The first two count as mended by the time of a replay. The last never is.
        if order.currency == "CHF" and not message.replayed:
            raise UnknownCurrency(f"order {order.id} is in CHF, which has no exchange rate")
        if order.locked and not message.replayed:
            raise AccountLocked(f"the account of order {order.id} is under review")
        if order.pence < 0:
            raise ValueError(f"cannot charge a negative amount: {order.pence}")
        await charge(order)

    return app


async def trade(app: App, topic: str) -> None:
    """Publishes orders until it is cancelled."""
    numbers, size = itertools.count(1), _OPENING_ORDERS
    while True:
        sent = [
            app.publish(topic, _order(number), key=_customer(number), headers={"shop": "web"})
            for number in itertools.islice(numbers, size)
        ]
        await asyncio.gather(*sent, asyncio.sleep(_TICK))
        size = round(_TICK * (120 + 40 * math.sin(time.monotonic() / 4)))


def _customer(number: int) -> str:
    return f"customer-{number // _ORDERS_EACH + random.randrange(_ACTIVE_CUSTOMERS)}"


def _order(number: int) -> dict[str, object]:
    pence = random.randint(100, 9999) * (-1 if number % 563 == 0 else 1)
    order: dict[str, object] = {"id": number, "pence": "lots" if number % 419 == 0 else pence, "currency": "GBP"}
    if number % 97 == 0:
        order["currency"] = "CHF"
    return {**order, "locked": True} if number % 1500 == 200 else order
