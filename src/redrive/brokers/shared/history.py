"""Decides what a delivery's past means: its tries so far, when it is due, and whether it is a suspect."""

from redrive.brokers.records import Delivery, History
from redrive.brokers.shared.suspicion import has_ended_a_process

# One unclean end is usually someone else's doing, such as a lost machine.
SUSPECT_AFTER = 2


def restore(delivery: Delivery, history: History) -> None:
    """Fills in the delivery from the facts that its broker reported."""
    if record := history.record:
        delivery.origin = record.origin
        if record.route in ("retry", None):
            delivery.tries, delivery.due, delivery.replayed = record.failure.tries, record.failure.due, record.replayed
        else:
            # Another tool moved a dead letter to the retry destination, so it begins its ladder again.
            delivery.replayed = True
    elif delivery.shard.retry or history.returned:
        # Someone published it straight to the retry destination, or sent a dead letter back to the source.
        delivery.replayed = True
    if history.tries is not None:
        delivery.tries = history.tries
    delivery.suspect = history.suspect or history.unclean_ends >= SUSPECT_AFTER or has_ended_a_process(delivery.tries)
