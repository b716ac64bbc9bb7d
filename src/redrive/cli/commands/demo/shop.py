"""The demo's app and its orders."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from redrive.app import App
from redrive.cli.commands.demo.payments import Payments
from redrive.errors import Unavailable
from redrive.policy.backoff import Backoff
from redrive.policy.rule import Rule
from redrive.policy.steps import DeadLetter, Pause, Retry
from redrive.policy.table import Policy

_CUSTOMERS = 100
_MALFORMED_EVERY = 160
_FOREIGN_EVERY = 310

POLICY = Policy(
    Rule(Unavailable, Pause(Backoff(0.1, max=1)), Retry(20, Backoff(0.02, max=0.5)), DeadLetter()),
    Rule(Exception, Retry(2, Backoff(0.05)), DeadLetter()),
)


class Order(msgspec.Struct):
    """The body of a message in the demo."""

    id: int
    pence: int
    currency: str


@dataclass(frozen=True, slots=True)
class Sent:
    """An order as it was published. Ids rise in the order of publishing."""

    id: int
    key: bytes
    body: bytes
    # Whether it can be charged, once the shop has the exchange rate that it lacks at first.
    healthy: bool


def app_name(topic: str) -> str:
    """Returns the app's name. On a broker of the user's it is the topic's, so that no real app shares its pauses."""
    return "billing" if topic == "orders" else topic


def build_app(topic: str, payments: Payments, rates: Mapping[str, float]) -> App:
    """Returns the demo's app, which bills through `payments` each order whose currency is in `rates`."""
    app = App(app_name(topic), lifespan=payments.serving)

    @app.consumer(topic, group="billing", policy=POLICY, concurrency=16)
    async def bill(order: Order) -> None:
        if order.currency not in rates:
            raise LookupError(f"there is no exchange rate for {order.currency}")
        await payments.charge(order.id)

    return app


def make_orders(count: int) -> list[Sent]:
    """Returns the orders to publish, a few of which are bad."""
    orders = []
    for number in range(1, count + 1):
        malformed = number % _MALFORMED_EVERY == 0
        pence = "lots" if malformed else random.randint(1, 9999)
        body = {"id": number, "pence": pence, "currency": "GBP" if number % _FOREIGN_EVERY else "CHF"}
        key = b"customer-%d" % random.randrange(_CUSTOMERS)
        orders.append(Sent(number, key, msgspec.json.encode(body), not malformed))
    return orders
