"""Accounts for every order, from the payment service's books and the dead letters on the broker."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from redrive.brokers.records import Letter
from redrive.cli.commands.demo.shop import Sent


@dataclass(frozen=True, slots=True)
class Ledger:
    """The counts of what became of the demo's orders."""

    published: int
    handled: int
    invalid: int
    dead_lettered: int
    lost: int
    out_of_order: int
    wrongly_set_aside: int
    # Delivery is at least once, so these do not upset the balance.
    repeated: int
    # Orders that were charged on a replay, and their customers' later orders that were charged after them.
    replayed: int
    caught_up: int

    @property
    def accounted(self) -> int:
        """How many orders were charged or set aside."""
        return self.handled + self.invalid + self.dead_lettered

    @property
    def balances(self) -> bool:
        """Whether every order is accounted for, and every promise was kept."""
        return self.published == self.accounted and not (self.lost or self.out_of_order or self.wrongly_set_aside)


def build_ledger(
    sent: Sequence[Sent], charged: Sequence[int], letters: Sequence[Letter], replayed: Collection[int] = ()
) -> Ledger:
    """Compares what was published with what was charged and set aside.

    A letter counts for an order only if it has that order's key and body, byte for byte.
    """
    handled = dict.fromkeys(charged)
    kinds = {(letter.key, letter.body): letter.kind for letter in letters}
    set_aside = {order.id for order in sent if (order.key, order.body) in kinds}
    return Ledger(
        published=len(sent),
        handled=len(handled),
        invalid=sum(kind == "invalid" for kind in kinds.values()),
        dead_lettered=sum(kind == "error" for kind in kinds.values()),
        lost=sum(order.id not in handled and order.id not in set_aside for order in sent),
        out_of_order=_overtaken(sent, list(handled)),
        wrongly_set_aside=sum(order.healthy and order.id in set_aside for order in sent),
        repeated=len(charged) - len(handled),
        replayed=sum(order in handled for order in replayed),
        caught_up=_caught_up(sent, list(handled), replayed),
    )


def _caught_up(sent: Sequence[Sent], handled: Sequence[int], replayed: Collection[int]) -> int:
    keys = {order.id: order.key for order in sent}
    waited_for: dict[bytes | None, int] = {}
    caught_up = 0
    for order in handled:
        if order in replayed:
            waited_for[keys.get(order)] = order
        else:
            caught_up += order > waited_for.get(keys.get(order), order)
    return caught_up


def _overtaken(sent: Sequence[Sent], handled: Sequence[int]) -> int:
    keys = {order.id: order.key for order in sent}
    latest: dict[bytes | None, int] = {}
    overtaken = 0
    for order in handled:
        highest = latest.get(keys.get(order), 0)
        overtaken += order < highest
        latest[keys.get(order)] = max(order, highest)
    return overtaken
