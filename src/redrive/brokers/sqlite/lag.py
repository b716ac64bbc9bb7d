"""How far behind a group is. Nothing unsettled is ever pruned, so there is no retention to run out."""

import time
from sqlite3 import Connection

from redrive.brokers.port import Lag
from redrive.brokers.sqlite.consuming.reading import backlog
from redrive.brokers.sqlite.schema import TOPIC_SPAN
from redrive.brokers.sqlite.topology import find_queue
from redrive.brokers.subscription import Subscription
from redrive.errors import ConfigError

_OLDEST = f"""SELECT min(m.published_at) FROM redrive_routes r CROSS JOIN redrive_messages m
    WHERE r.queue = ?1 AND m.id = (
        SELECT min(message) FROM redrive_pending
        WHERE queue = ?1 AND message >= r.topic * {TOPIC_SPAN} AND message < (r.topic + 1) * {TOPIC_SPAN})"""


def measure_lag(connection: Connection, subscription: Subscription) -> Lag:
    queue = find_queue(connection, subscription)
    if queue is None:
        raise ConfigError(f"{subscription.group} has never consumed {subscription.name} here. Run the app once.")
    (oldest,) = connection.execute(_OLDEST, (queue.id,)).fetchone()
    return Lag(backlog(connection, queue.id), max(time.time() - oldest, 0.0) if oldest else 0.0)
