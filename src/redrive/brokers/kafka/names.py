"""The names of a consumer's topics and groups. No I/O."""

import re

from redrive.brokers.kafka.parking import topic as parked
from redrive.brokers.records import Route
from redrive.brokers.subscription import Subscription, name_of

_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
NAME_RULE = "a Kafka topic's name is 1 to 249 ASCII letters, digits, '.', '_' and '-'"
# A retry waits in the first band that is no shorter than its delay. The names are fixed, so that the topics of an
# earlier policy can be asked for by name, and no other group's topic can be taken for one.
_BANDS = {
    **{f"{count}s": count for count in (1, 2, 5, 10, 30)},
    **{f"{count}m": count * 60 for count in (1, 2, 5, 10, 30)},
    **{f"{count}h": count * 3600 for count in (1, 2, 6, 12, 24)},
    "long": float("inf"),
}


def is_topic_name(name: str) -> bool:
    """Whether Kafka accepts the name."""
    return _TOPIC_NAME.fullmatch(name) is not None


def topic_for(subscription: Subscription, route: Route, delay: float = 0.0) -> str:
    """The topic that takes the consumer's messages on that route, with that delay."""
    name = name_of(subscription.destination(route))
    if route != "retry" or subscription.retry or delay <= 0:
        return name
    return f"{name}.{next(band for band, longest in _BANDS.items() if delay <= longest)}"


def retry_topics(subscription: Subscription) -> list[str]:
    """The retry topics that the consumer's policy uses. The first is the one for replays."""
    return list(dict.fromkeys(topic_for(subscription, "retry", delay) for delay in sorted((0, *subscription.delays))))


def former_retry_topics(subscription: Subscription) -> list[str]:
    """The other names that an earlier policy may have used."""
    base, current = subscription.default_name("retry"), retry_topics(subscription)
    names = [base, *(f"{base}.{band}" for band in _BANDS)]
    return [name for name in names if name not in current and is_topic_name(name)]


def group_for(subscription: Subscription, *, retries: bool) -> str:
    """The group that reads the consumer's retry topics, or else its source."""
    return (retries and subscription.retry_group) or subscription.group


def has_parked_topic(subscription: Subscription) -> bool:
    """Whether the consumer would use one. Without `parks`, it only takes what overflows from memory."""
    return subscription.parks or (subscription.order != "none" and is_topic_name(parked.parked_topic(subscription)))
