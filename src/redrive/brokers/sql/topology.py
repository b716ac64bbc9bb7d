"""Topics, each group's queue on one, and the routes that fill that queue."""

from collections.abc import Sequence
from typing import NamedTuple

from redrive.brokers.port import Resource
from redrive.brokers.records import Route
from redrive.brokers.sql.database import Database
from redrive.brokers.sql.format import TOPIC_SPAN
from redrive.brokers.subscription import Subscription, name_of

_PURPOSES: dict[Route, str] = {"retry": "retries and replays", "invalid": "invalid messages", "error": "dead letters"}


class Queue(NamedTuple):
    """What one group has yet to settle of one source topic."""

    id: int
    topic: int


def plan(subscriptions: Sequence[Subscription]) -> list[Resource]:
    """The topics and queues that the subscriptions need."""
    resources: dict[tuple[str, str], Resource] = {}
    for subscription in subscriptions:
        for name, purpose in sorted(_topics(subscription).items()):
            resources.setdefault(("topic", name), Resource("topic", name, purpose, {}))
        name = subscription.consumer
        purpose = f"what {subscription.group} has yet to settle"
        resources["queue", name] = Resource("queue", name, purpose, {"order": subscription.order})
    return list(resources.values())


async def find_topic(database: Database, name: str) -> int | None:
    """The topic's id, if it exists."""
    rows = await database.query("SELECT id FROM redrive_topics WHERE name = $1", name)
    return rows[0][0] if rows else None


async def ensure_topic(database: Database, name: str) -> int:
    """The topic's id. It is created if need be."""
    while (topic := await find_topic(database, name)) is None:
        await database.query("INSERT INTO redrive_topics (name) VALUES ($1) ON CONFLICT DO NOTHING", name)
    return topic


async def find_queue(database: Database, source: str, group: str) -> Queue | None:
    """The group's queue on that source, if it exists."""
    rows = await database.query(
        "SELECT q.id, topic FROM redrive_queues q JOIN redrive_topics t ON t.id = topic "
        "WHERE name = $1 AND group_name = $2",
        source,
        group,
    )
    return Queue(*rows[0]) if rows else None


async def ensure(database: Database, subscription: Subscription, *, create: bool) -> list[str]:
    """Returns a sentence for each thing that the subscription lacks, after creating what it can if told to."""
    if (faults := await _missing(database, subscription)) and create:
        await _create(database, subscription)
        return await _missing(database, subscription)
    return faults


def _retry_topics(subscription: Subscription) -> set[str]:
    """The consumer's retry topics. The default one stays when retries are renamed, since it may still hold some."""
    return {subscription.default_name("retry"), name_of(subscription.destination("retry"))}


def _topics(subscription: Subscription) -> dict[str, str]:
    """Each topic's name, with its purpose."""
    failures = {name_of(subscription.destination(route)): purpose for route, purpose in _PURPOSES.items()}
    return {subscription.name: "source"} | dict.fromkeys(_retry_topics(subscription), _PURPOSES["retry"]) | failures


async def _missing(database: Database, subscription: Subscription) -> list[str]:
    faults = [
        f"The topic {name!r} does not exist." for name in _topics(subscription) if not await find_topic(database, name)
    ]
    queue = await find_queue(database, subscription.name, subscription.group)
    routed = await database.query(
        "SELECT name FROM redrive_routes JOIN redrive_topics ON id = topic WHERE queue = $1", queue and queue.id
    )
    for name in sorted({subscription.name, *_retry_topics(subscription)} - {name for (name,) in routed}):
        faults.append(f"The group {subscription.group!r} is not subscribed to {name!r}.")
    return faults


async def _create(database: Database, subscription: Subscription) -> None:
    topics = {name: await ensure_topic(database, name) for name in _topics(subscription)}
    while not (queue := await find_queue(database, subscription.name, subscription.group)):
        await database.query(
            "INSERT INTO redrive_queues (topic, group_name) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            topics[subscription.name],
            subscription.group,
        )
    # The source comes last, so that a group that reads it already has the routes for its retries.
    for name in (*_retry_topics(subscription), subscription.name):
        await _add_route(database, topics[name], queue.id, retry=int(name != subscription.name))


async def _add_route(database: Database, topic: int, queue: int, *, retry: int) -> None:
    """Routes the topic to the queue, beginning with all that it holds. A retry goes only to the queue that sent it."""
    is_new = f"NOT EXISTS (SELECT 1 FROM redrive_routes WHERE topic = {topic} AND queue = {queue})"
    in_topic = f"BETWEEN {topic * TOPIC_SPAN} AND {(topic + 1) * TOPIC_SPAN - 1}"
    await database.transact(
        # Publishers lock this row too, so each of their messages is either copied here or follows the route.
        f"UPDATE redrive_topics SET published = published WHERE id = {topic}",
        f"""INSERT INTO redrive_pending (queue, message, lane, size, due)
        SELECT {queue}, id, lane, length(record), CASE WHEN {retry} = 1 THEN coalesce(due, 0) END FROM redrive_messages
        WHERE {is_new} AND id {in_topic} AND ({retry} = 0 OR sender IS NULL OR sender = {queue})""",
        f"""UPDATE redrive_queues SET backlog = backlog + (
            SELECT count(*) FROM redrive_pending WHERE queue = {queue} AND message {in_topic})
        WHERE id = {queue} AND {is_new}""",
        f"INSERT INTO redrive_routes VALUES ({topic}, {queue}, {retry}) ON CONFLICT DO NOTHING",
        slow=True,
    )
