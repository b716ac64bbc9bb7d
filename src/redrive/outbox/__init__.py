"""Events and seen-message marks, written in your own database transaction."""

from redrive.alembic import register_with_older_alembic
from redrive.outbox.errors import BadData, Contention, store_errors
from redrive.outbox.events import OutboxEvent, OutboxSnapshot, Outgoing
from redrive.outbox.inbox import Inbox
from redrive.outbox.outbox import Outbox, live_outboxes

__all__ = [
    "BadData",
    "Contention",
    "Inbox",
    "Outbox",
    "OutboxEvent",
    "OutboxSnapshot",
    "Outgoing",
    "live_outboxes",
    "store_errors",
]

register_with_older_alembic()
