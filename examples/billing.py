"""An app with a failure policy, which test_billing.py puts through hours of trouble."""

from dataclasses import dataclass

from redrive import App, Backoff, DeadLetter, Pause, Policy, Retry, RetryLater, Rule, Unavailable


@dataclass
class Order:
    id: str
    pence: int


class Declined(Exception):
    """The card may have funds later."""


app = App("billing")
policy = Policy(
    Rule(Unavailable, Pause(), Retry(5), DeadLetter()),
    Rule(Declined, RetryLater(2, Backoff(3600, factor=6)), DeadLetter()),
)


async def charge(order: Order) -> None:
    """Call your payment service here, with `order.id` as the idempotency key."""


@app.consumer("orders", policy=policy)
async def bill(order: Order) -> None:
    await charge(order)
    await app.publish("receipts", {"order": order.id}, key=order.id)
