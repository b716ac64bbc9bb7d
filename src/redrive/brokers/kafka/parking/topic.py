"""The name and settings of a consumer's parked topic, and the ways in which an existing one can be unfit."""

from collections.abc import Iterator

from redrive.brokers.kafka.creation import TopicState
from redrive.brokers.subscription import Subscription

# In seconds. Tombstones must outlast it.
LONGEST_READ = 3600
SETTINGS = {
    "cleanup.policy": "compact",
    "delete.retention.ms": str(24 * 3600 * 1000),
    # Compaction spares the newest segment, and a new owner has to read whatever is spared.
    "segment.bytes": str(64 * 2**20),
    "segment.ms": str(4 * 3600 * 1000),
}
# A chunk of 512 KiB, and room for its framing.
LEAST_MESSAGE_BYTES = 640 * 2**10
WITHOUT_PARKING = "To do without parking, give the consumer park_for=0."


def parked_topic(subscription: Subscription) -> str:
    """The topic that holds the consumer's parked messages."""
    return f"{subscription.consumer}.parked"


def unsafe_settings(title: str, topic: TopicState) -> Iterator[str]:
    """Each setting under which the topic would lose parked messages, or bring finished ones back."""
    settings = topic.settings or {}
    policy = settings.get("cleanup.policy", "compact")
    expires = any(int(settings.get(limit) or -1) >= 0 for limit in ("retention.ms", "retention.bytes"))
    if "compact" not in policy:
        yield f"{title} is not compacted, so it would lose messages or only grow. Set its cleanup.policy to compact."
    elif "delete" in policy and expires:
        yield f"{title} deletes old records, so it would lose parked messages. Set its cleanup.policy to compact alone."
    if int(settings.get("delete.retention.ms") or LONGEST_READ * 1000) < LONGEST_READ * 1000:
        yield (
            f"{title} drops tombstones so soon that finished messages could run again. "
            f"Raise its delete.retention.ms to at least {LONGEST_READ * 1000}."
        )


def too_few_partitions(name: str, has: int, needs: int) -> str:
    """The sentences which say that the parked topic lacks partitions."""
    return (
        f"The parked topic {name!r} has {has} of the {needs} partitions that its source has. Add the rest, as with "
        "`redrive topology TARGET apply`, which needs Alter on that topic."
    )
