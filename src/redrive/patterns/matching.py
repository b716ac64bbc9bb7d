"""Which topics an app's patterns match. A pattern stands for a consumer on each."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import get_args

from redrive.brokers.records import Route
from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import name_of
from redrive.consumer import Consumer

# A consumer's own topics are SOURCE.GROUP.KIND. Only the name tells, since this user may not see the other topics.
_CONSUMER_TOPIC = re.compile(r"(.+\..+)\.(?:retry(?:\.(?:\d+[smh]|long))?|invalid|error|parked|audit|journal)")
_OTHER_RESERVED = re.compile(r".+\.redrive\.(?:control|heartbeats)|__.*")


def named(consumers: Iterable[Consumer]) -> list[Consumer]:
    """Returns the consumers whose source is a name, and not a pattern."""
    return [consumer for consumer in consumers if not consumer.subscription.pattern]


def matched(consumers: Sequence[Consumer], topics: Iterable[str]) -> dict[str, tuple[Consumer, str]]:
    """Returns the pattern's consumer and the topic of each match, by the name of that topic's consumer.

    A group reads a topic only once: through the consumer that names it, or else the first pattern that matches it.
    """
    destinations = {name_of(each.subscription.destination(route)) for each in consumers for route in get_args(Route)}
    taken = {consumer.name for consumer in named(consumers)}
    found: dict[str, tuple[Consumer, str]] = {}
    for consumer, topic in _candidates(consumers, topics):
        is_reserved = topic in destinations or _CONSUMER_TOPIC.fullmatch(topic) or _OTHER_RESERVED.fullmatch(topic)
        if not is_reserved and (name := f"{topic}.{consumer.subscription.group}") not in taken:
            found.setdefault(name, (consumer, topic))
    return found


def lookalikes(consumers: Sequence[Consumer], topics: Collection[str]) -> set[str]:
    """Returns the topics that are passed over for their names, though nothing else shows that redrive made them."""
    return {
        topic
        for _, topic in _candidates(consumers, topics)
        if (own := _CONSUMER_TOPIC.fullmatch(topic))
        and not _extends_a_topic(topic, topics)
        and sum(f"{own[1]}.{route}" in topics for route in get_args(Route)) < 2
    } - {consumer.subscription.name for consumer in consumers}


async def of_deleted_topics(consumers: Sequence[Consumer], broker: Broker, topics: Collection[str]) -> list[Consumer]:
    """Returns a consumer for each matching topic that is gone, but whose retries and dead letters may remain."""
    found = []
    for group in sorted({consumer.subscription.group for consumer in consumers if consumer.subscription.pattern}):
        suffix = f".{group}.retry"
        gone = {topic.removesuffix(suffix) for topic in topics if topic.endswith(suffix)}.difference(topics)
        for pattern, topic in matched(consumers, gone).values():
            if pattern.subscription.group != group:
                continue
            consumer = pattern.for_topic(topic)
            # `orders.eu.shop.retry` may instead belong to the topic `orders` and the group `eu.shop`.
            if not _extends_a_topic(topic, topics) or await broker.transport.has_read_retries(consumer.subscription):
                found.append(consumer)
    return found


async def resolve(consumers: Sequence[Consumer], broker: Broker) -> list[Consumer]:
    """Returns the consumers, with those of each pattern's topics in its place, deleted topics included."""
    if not any(consumer.subscription.pattern for consumer in consumers):
        return list(consumers)
    topics = await broker.transport.list_topics()
    present = [pattern.for_topic(topic) for pattern, topic in matched(consumers, topics).values()]
    return [*named(consumers), *present, *await of_deleted_topics(consumers, broker, topics)]


def _candidates(consumers: Sequence[Consumer], topics: Iterable[str]) -> Iterator[tuple[Consumer, str]]:
    names = list(topics)
    for consumer in consumers:
        if pattern := consumer.subscription.pattern:
            yield from ((consumer, topic) for topic in sorted(filter(pattern.fullmatch, names)))


def _extends_a_topic(name: str, topics: Collection[str]) -> bool:
    """Whether the name is that of another topic, followed by a dot and more."""
    return any(start in topics for start in accumulate(name.split(".")[:-1], "{}.{}".format))
