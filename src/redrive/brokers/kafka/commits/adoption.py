"""Where to begin on newly assigned partitions, given their commits and the logs as they are now."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from redrive.brokers.kafka.cluster import Place, Topic, spell
from redrive.brokers.kafka.commits import checkpoint, crashes
from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.ledger import bound_of_first

# The second is how a broker without topic ids names every topic. An upgrade may then give it a real one.
_NO_TOPIC_ID = ("", "A" * 22)


@dataclass(frozen=True, slots=True)
class Log:
    """A partition as the cluster describes it."""

    topic: Topic
    cluster_id: str
    start: int
    end: int
    commit: tuple[int, str] | None
    # Where a new group begins.
    first: int
    # How many partitions the topic had when the group began to read it.
    original_partitions: int
    # What this process knew when it lost the partition, if nobody has committed since.
    unsaved: Checkpoint | None = None


def original_partitions(topic: Topic, commits: Mapping[Place, tuple[int, str]]) -> int:
    """How many partitions the topic had when the group began to read it, judging by all the group's commits.

    That other partitions have commits does not show that one was added, since processes join a new group one by one.
    So every commit carries the count. Where none does, the highest partition with a commit stands in for it.
    """
    own = {number: commit for (name, number), commit in commits.items() if name == topic.name}
    counts = set()
    for commit in own.values():
        with suppress(checkpoint.NewerFormat):
            counts.add(checkpoint.read(*commit).original_partitions)
    return min(counts - {0}, default=max(own) + 1 if own else topic.partitions)


def applied_to(point: Checkpoint, topic: Topic, cluster_id: str) -> Checkpoint | None:
    """What a commit says about the topic as it is now, or `None` if it is about an earlier topic of that name.

    A commit from another cluster was copied along with its topic, as MirrorMaker does. The copier vouches for its
    offset, but the messages after it may have moved, so which of them are finished is unknown.
    """
    if point.topic_id == topic.id or point.topic_id in _NO_TOPIC_ID:
        return point
    return Checkpoint(point.offset, point.offset) if point.cluster_id not in ("", cluster_id) else None


def starting_points(
    logs: Mapping[Place, Log], concurrency: int, warn: Callable[[str], None]
) -> dict[Place, Checkpoint]:
    found = {place: _within_log(place, log, warn) for place, log in logs.items()}
    explained = any(point.evidence.state == "alone" for point in found.values())
    for place, point in found.items():
        log = logs[place]
        point.topic_id, point.cluster_id = log.topic.id, log.cluster_id
        point.original_partitions = log.original_partitions
        if point.evidence.state != "closed":
            reach = crashes.reach(concurrency, log.topic.partitions)
            first = partial(bound_of_first, point)
            point.evidence = crashes.after_unclean_end(point.evidence, first, log.end, reach, explained=explained)
    return found


def missing_commit_warnings(group: str, logs: Mapping[Place, Log], *, new_group: bool) -> list[str]:
    """Explains where a source's partitions without a commit begin. `new_group` means that none can have expired."""
    missing = {place: log for place, log in logs.items() if log.commit is None}
    added = [place for place, log in missing.items() if _was_added(place, log)]
    filled = {place: log for place, log in missing.items() if place not in added and log.start < log.end}
    warnings = []
    if added:
        warnings.append(
            f"The group {group!r} reads {spell(added)} from the start, as added since it began. Adding partitions "
            "moves keys, so a key's newer messages may be handled before its older ones in another partition."
        )
    if filled and not new_group:
        skipped = sum(log.first - log.start for log in filled.values())
        kept = sum(log.end - log.start for log in filled.values())
        outcome = (
            f"It skips up to {skipped} messages there, since auto.offset.reset is latest."
            if skipped
            else f"It handles up to {kept} messages there from the start, including any that it has handled before."
        )
        warnings.append(
            f"The group {group!r} has no commit for {spell(filled)}. Either the group or the topic is new, or the "
            "offsets expired, as they do once a group has been stopped for the broker's offsets.retention.minutes "
            f"(7 days by default). {outcome}"
        )
    return warnings


def _was_added(place: Place, log: Log) -> bool:
    return place[1] >= log.original_partitions


def _within_log(place: Place, log: Log, warn: Callable[[str], None]) -> Checkpoint:
    name = spell([place])
    if log.commit is None:
        first = log.start if _was_added(place, log) else log.first
        return Checkpoint(first, first)
    try:
        stored = log.unsaved or checkpoint.read(*log.commit)
    except checkpoint.NewerFormat:
        warn(f"A newer version of redrive committed {name}. Messages that it finished out of order will run again.")
        stored = Checkpoint(log.commit[0], log.commit[0])
    point = applied_to(stored, log.topic, log.cluster_id)
    if point is None or point.offset > log.end:
        warn(f"The commit of {name} belongs to a log that was deleted or cut short. Reading it from the start.")
        return Checkpoint(log.start, log.start)
    if point is not stored:
        warn(
            f"The commit of {name} was copied from another cluster. Reading goes on from offset {point.offset}, and "
            "later messages that were finished out of order will run again."
        )
    if point.end > log.end:
        point = Checkpoint(point.offset, point.offset)
    if point.offset < log.start:
        expired = bisect_left(point.unfinished, log.start)
        warn(
            f"Kafka deleted up to {expired + max(0, log.start - point.end)} messages of {name} before they were "
            f"handled (offsets {point.offset} to {log.start - 1}). Raise the topic's retention, or consume faster."
        )
        unfinished, end = point.unfinished[expired:], max(point.end, log.start)
        point = replace(point, offset=unfinished[0] if unfinished else end, end=end, unfinished=unfinished)
    return replace(point)
