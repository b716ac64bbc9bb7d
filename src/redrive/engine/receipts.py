"""Tells a replay what became of the messages of its trial batch."""

from asyncio import Future

from redrive.brokers.records import Delivery
from redrive.brokers.shared import audit
from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Subscription
from redrive.telemetry.health import Health


class Receipts:
    """Writes a receipt to the audit log for each message that carries a ticket."""

    def __init__(self, broker: Broker, subscription: Subscription, health: Health) -> None:
        self._broker = broker
        self._subscription = subscription
        self._health = health
        # A ladder may be endless, so only its first step is told.
        self._retrying: set[int] = set()

    def tell(self, delivery: Delivery, fate: audit.Fate, error: str = "") -> None:
        """Reports the message's fate, if a replay is waiting to hear it."""
        ticket = delivery.tries.ticket
        if not ticket or (fate == "retrying" and ticket in self._retrying):
            return
        (self._retrying.add if fate == "retrying" else self._retrying.discard)(ticket)
        entry = audit.encode(audit.Receipt(ticket, fate, error[:500]))
        self._broker.letter_box(self._subscription).write_log(entry).add_done_callback(self._written)

    def _written(self, future: Future[None]) -> None:
        """Logs a receipt that was not stored. No message depends on it, since a replay that hears nothing stops."""
        if error := future.exception():
            self._health.note(f"A replay will not learn how its trial batch went: {error}", warning=True)
