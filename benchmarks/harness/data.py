"""The messages that every suite uses: about 330 bytes of JSON each, over 10,000 keys, the same on every run."""

import random
from collections.abc import Iterator

import msgspec

KEYS = 10_000
PARTITIONS = 12


class Order(msgspec.Struct):
    """`number` counts up from 0. `luck` is uniform from 0 to 999, and decides which messages a workload fails."""

    number: int
    luck: int
    customer: str
    pence: int
    currency: str
    placed_at: str
    items: list[str]
    address: str
    note: str


def orders(count: int, keys: int = KEYS) -> Iterator[tuple[bytes, bytes]]:
    """Yields (key, body). Keys are drawn at random, so a key's messages are sometimes close together."""
    draw = random.Random(0).random
    encode = msgspec.json.Encoder().encode
    for number in range(count):
        customer = f"customer-{int(draw() * keys):06}"
        order = Order(
            number=number,
            luck=int(draw() * 1000),
            customer=customer,
            pence=int(draw() * 100_000),
            currency="GBP",
            placed_at="2026-03-14T09:26:53.589Z",
            items=[f"sku-{int(draw() * 1e8):08}", f"sku-{int(draw() * 1e8):08}", "sku-00000001"],
            address="Flat 12, 345 Example Street, Exampleton, EX1 2MP",
            note="Leave the parcel with a neighbour if nobody answers the front door. Thank you.",
        )
        yield customer.encode(), encode(order)
