"""Topics, each group's queue on one, and the routes that fill that queue."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from redrive.brokers.port import Resource
from redrive.brokers.records import Route
from redrive.brokers.sqlite.database import transaction
from redrive.brokers.sqlite.procedures import enqueue
from redrive.brokers.sqlite.schema import TOPIC_SPAN
from redrive.brokers.subscription import Subscription, name_of

_PURPOSES: dict[Route, str] = {"retry": "retries and replays", "invalid": "invalid messages", "error": "dead letters"}


class Queue(NamedTuple):
    id: int
    topic: int


def destination(subscription: Subscription, route: Route) -> str:
    return name_of(subscription.destination(route))


def _retry_topics(subscription: Subscription) -> set[str]:
    """The default one stays when retries are renamed, since replays enter there."""
    return {subscription.default_name("retry"), destination(subscription, "retry")}


def _topics(subscription: Subscription) -> dict[str, str]:
    """Each topic, with its purpose."""
    failures = {destination(subscription, route): purpose for route, purpose in _PURPOSES.items()}
    return {subscription.name: "source"} | dict.fromkeys(_retry_topics(subscription), _PURPOSES["retry"]) | failures


def plan(subscriptions: Sequence[Subscription]) -> list[Resource]:
    resources: dict[tuple[str, str], Resource] = {}
    for subscription in subscriptions:
        subscription.refuse_loops(name_of)
        for name, purpose in sorted(_topics(subscription).items()):
            resources.setdefault(("topic", name), Resource("topic", name, purpose, {}))
        name = subscription.consumer
        purpose = f"what {subscription.group} has yet to settle"
        resources["queue", name] = Resource("queue", name, purpose, {"order": subscription.order})
    return list(resources.values())


def find_topic(connection: Connection, name: str) -> int | None:
    rows = connection.execute("SELECT id FROM redrive_topics WHERE name = ?", (name,)).fetchall()
    return rows[0][0] if rows else None


def ensure_topic(connection: Connection, name: str) -> int:
    while (topic := find_topic(connection, name)) is None:
        connection.execute("INSERT OR IGNORE INTO redrive_topics (name) VALUES (?)", (name,))
    return topic


def find_queue(connection: Connection, subscription: Subscription) -> Queue | None:
    rows = connection.execute(
        "SELECT id, topic FROM redrive_queues WHERE topic = ? AND group_name = ?",
        (find_topic(connection, subscription.name), subscription.group),
    ).fetchall()
    return Queue(*rows[0]) if rows else None


def missing(connection: Connection, subscription: Subscription) -> list[str]:
    faults = [
        f"The topic {name!r} does not exist." for name in _topics(subscription) if not find_topic(connection, name)
    ]
    queue = find_queue(connection, subscription)
    routed = connection.execute(
        "SELECT name FROM redrive_routes JOIN redrive_topics ON id = topic WHERE queue = ?", (queue and queue.id,)
    )
    for name in sorted({subscription.name, *_retry_topics(subscription)} - {name for (name,) in routed}):
        faults.append(f"The group {subscription.group!r} is not subscribed to {name!r}.")
    return faults


def declare(connection: Connection, subscription: Subscription) -> None:
    if not missing(connection, subscription):
        return
    with transaction(connection):
        topics = {name: ensure_topic(connection, name) for name in _topics(subscription)}
        connection.execute(
            "INSERT OR IGNORE INTO redrive_queues (topic, group_name) VALUES (?, ?)",
            (topics[subscription.name], subscription.group),
        )
        queue = find_queue(connection, subscription)
        assert queue
        _add_route(connection, queue.topic, queue, retry=False)
        for name in _retry_topics(subscription):
            _add_route(connection, topics[name], queue, retry=True)


def _add_route(connection: Connection, topic: int, queue: Queue, *, retry: bool) -> None:
    """A new route starts with all that the topic still holds."""
    if connection.execute("INSERT OR IGNORE INTO redrive_routes VALUES (?, ?, ?)", (topic, queue.id, retry)).rowcount:
        added = connection.execute(
            enqueue("r.topic = ? AND r.queue = ? AND m.id > ? AND m.id < ?"),
            (topic, queue.id, topic * TOPIC_SPAN, (topic + 1) * TOPIC_SPAN),
        ).rowcount
        connection.execute("UPDATE redrive_queues SET backlog = backlog + ? WHERE id = ?", (added, queue.id))
