"""How far behind a group is, and how near its oldest messages are to being deleted."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from redrive.brokers.kafka.cluster import Cluster, Place
from redrive.brokers.kafka.commits import checkpoint
from redrive.brokers.kafka.commits.adoption import applied_to
from redrive.brokers.kafka.topology import former_retry_topics, retry_topics
from redrive.brokers.port import Lag
from redrive.brokers.subscription import Subscription

# An age is found between these, in seconds, to within 1%.
_YOUNGEST, _OLDEST, _HALVINGS = 0.5, 3e8, 11


class Behind(NamedTuple):
    messages: int
    first: int


async def unfinished(cluster: Cluster, group: str, names: Collection[str]) -> dict[Place, Behind]:
    topics = await cluster.topics(names)
    places = [place for topic in topics.values() for place in topic.places]
    commits = await cluster.commits(group, places) if places else {}
    starts, ends = await cluster.starts(places), await cluster.ends(places)
    found = {}
    for place in places:
        start, end = starts[place], ends[place]
        offset, metadata = commits.get(place, (start, ""))
        stored = checkpoint.Checkpoint(offset, offset)
        with suppress(checkpoint.NewerFormat):
            stored = checkpoint.read(offset, metadata)
        point = applied_to(stored, topics[place[0]], cluster.id)
        if point is None or point.end > end:
            found[place] = Behind(end - start, start)
        else:
            found[place] = Behind(len(point.unfinished) + end - max(point.end, start), max(point.offset, start))
    return {place: behind for place, behind in found.items() if behind.messages}


async def measure_lag(cluster: Cluster, subscription: Subscription) -> Lag:
    retries = [*retry_topics(subscription), *former_retry_topics(subscription)]
    behind = await unfinished(cluster, subscription.group, [subscription.name])
    behind |= await unfinished(cluster, subscription.retry_group or subscription.group, retries)
    if not behind:
        return Lag(0, 0.0, 0.0)
    ages = await _ages(cluster, {place: found.first for place, found in behind.items()})
    settings = await cluster.settings({topic for topic, _ in behind})
    used = [age / _retention(settings[topic]) for (topic, _), age in ages.items() if topic in settings]
    return Lag(sum(found.messages for found in behind.values()), max(ages.values()), max(used, default=None))


def _retention(settings: Mapping[str, str]) -> float:
    kept = int(settings.get("retention.ms", -1))
    return math.inf if kept < 0 or "delete" not in settings.get("cleanup.policy", "delete") else max(kept, 1) / 1000


async def _ages(cluster: Cluster, offsets: Mapping[Place, int]) -> dict[Place, float]:
    """Kafka maps a time to an offset but not back, so this bisects. It fetches no message, however large."""
    now, bounds = time.time(), dict.fromkeys(offsets, (_YOUNGEST, _OLDEST))
    for _ in range(_HALVINGS):
        guesses = {place: math.sqrt(low * high) for place, (low, high) in bounds.items()}
        found = await cluster.first_since({place: now - age for place, age in guesses.items()})
        for place, (low, high) in bounds.items():
            younger = 0 <= found[place] <= offsets[place]
            bounds[place] = (low, guesses[place]) if younger else (guesses[place], high)
    return {place: high for place, (_, high) in bounds.items()}
