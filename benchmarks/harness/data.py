"""The messages that every suite uses: about 330 bytes of JSON each, over 10,000 keys, the same on every run."""

import random
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

KEYS = 10_000
PARTITIONS = 12
_BARE_SIZE = 80
_BATCH_BYTES = 32 * 2**20


class Order(msgspec.Struct, omit_defaults=True):
    """`number` counts up from 0. `luck` is uniform from 0 to 999, and decides which messages a workload fails."""

    number: int
    luck: int
    customer: str
    pence: int
    currency: str = ""
    placed_at: str = ""
    items: list[str] = []
    address: str = ""
    note: str = ""


decode_order = msgspec.json.Decoder(Order).decode
encode = msgspec.json.Encoder().encode


def orders(count: int, keys: int = KEYS, size: int | None = None) -> Iterator[tuple[bytes | None, bytes]]:
    """Yields (key, body). Keys are drawn at random, so a key's messages are sometimes close together.

    With `keys=0` they have none. With `size`, a note of random text brings each body to about that many bytes.
    """
    draw = random.Random(0).random
    padding = random.Random(0).randbytes((size - _BARE_SIZE) // 2).hex() if size else ""
    for number in range(count):
        customer = f"customer-{int(draw() * keys):06}"
        order = Order(number, int(draw() * 1000), customer, int(draw() * 100_000), note=padding)
        if not size:
            order.currency, order.placed_at = "GBP", "2026-03-14T09:26:53.589Z"
            order.items = [f"sku-{int(draw() * 1e8):08}", f"sku-{int(draw() * 1e8):08}", "sku-00000001"]
            order.address = "Flat 12, 345 Example Street, Exampleton, EX1 2MP"
            order.note = "Leave the parcel with a neighbour if nobody answers the front door. Thank you."
        yield customer.encode() if keys else None, encode(order)


def in_batches(records: Iterable[tuple[Any, ...]], most: int) -> Iterator[list[tuple[Any, ...]]]:
    """Of up to `most` records, or fewer where the bodies are large."""
    remaining = iter(records)
    for first in remaining:
        yield [first, *islice(remaining, min(most - 1, _BATCH_BYTES // len(first[1])))]
