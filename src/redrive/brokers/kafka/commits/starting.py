"""Where to begin on newly assigned partitions, given their commits and their logs as they are now."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from redrive.brokers.kafka.cluster import Topic, spell
from redrive.brokers.kafka.commits import checkpoint, crashes
from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.ledger import bound_of_first
from redrive.brokers.kafka.fetched import Commit, PartitionId

# The second is how a broker without topic ids names every topic. An upgrade may then give it a real one.
_NO_TOPIC_ID = ("", "A" * 22)


@dataclass(frozen=True, slots=True)
class PartitionState:
    """A partition as the cluster describes it."""

    topic: Topic
    cluster_id: str
    start: int
    end: int
    commit: Commit | None
    # Where a new group begins.
    first: int
    # How many partitions the topic had when the group began to read it.
    original_partitions: int
    # What this process knew when it lost the partition, if nobody has committed since.
    unsaved: Checkpoint | None = None


def original_partitions(topic: Topic, commits: Mapping[PartitionId, Commit]) -> int:
    """How many partitions the topic had when the group began to read it, judging by all the group's commits.

    That other partitions have commits does not show that one was added, since processes join a new group one by one.
    So every commit carries the count. Where none does, the highest partition with a commit stands in for it.
    """
    own = {number: commit for (name, number), commit in commits.items() if name == topic.name}
    counts = set()
    for commit in own.values():
        with suppress(checkpoint.NewerFormat):
            counts.add(checkpoint.read(*commit).original_partitions)
    return min(counts - {0}, default=max(own) + 1 if own else topic.partition_count)


def applied_to(point: Checkpoint, topic: Topic, cluster_id: str) -> Checkpoint | None:
    """What a commit says about the topic as it is now, or `None` if it is about an earlier topic of that name.

    A commit from another cluster was copied along with its topic, as MirrorMaker does. The copier vouches for its
    offset, but the messages after it may have moved, so which of them are finished is unknown.
    """
    if point.topic_id == topic.id or point.topic_id in _NO_TOPIC_ID:
        return point
    return Checkpoint(point.offset, point.offset) if point.cluster_id not in ("", cluster_id) else None


def starting_points(
    states: Mapping[PartitionId, PartitionState], concurrency: int, warn: Callable[[str], None]
) -> dict[PartitionId, Checkpoint]:
    """Each partition's checkpoint as this assignment begins, with what an unclean end adds to its evidence."""
    found = {partition: _starting_point(partition, state, warn) for partition, state in states.items()}
    explained = any(point.evidence.state == "alone" for point in found.values())
    for partition, point in found.items():
        state = states[partition]
        point.topic_id, point.cluster_id = state.topic.id, state.cluster_id
        point.original_partitions = state.original_partitions
        if point.evidence.state != "closed":
            reach = crashes.reach(concurrency, state.topic.partition_count)
            first = partial(bound_of_first, point)
            point.evidence = crashes.after_unclean_end(
                point.evidence, first, state.end, reach, passed=len(point.unfinished), explained=explained
            )
    return found


def missing_commit_warnings(group: str, states: Mapping[PartitionId, PartitionState], *, new_group: bool) -> list[str]:
    """Explains where a source's partitions without a commit begin. `new_group` means that none can have expired."""
    missing = {partition: state for partition, state in states.items() if state.commit is None}
    added = [partition for partition, state in missing.items() if _was_added(partition, state)]
    filled = {
        partition: state for partition, state in missing.items() if partition not in added and state.start < state.end
    }
    warnings = []
    if added:
        warnings.append(
            f"The group {group!r} reads {spell(added)} from the start, as added since it began. Adding partitions "
            "moves keys, so a key's newer messages may be handled before its older ones in another partition."
        )
    if filled and not new_group:
        skipped = sum(state.first - state.start for state in filled.values())
        kept = sum(state.end - state.start for state in filled.values())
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


def _was_added(partition: PartitionId, state: PartitionState) -> bool:
    return partition[1] >= state.original_partitions


def _starting_point(partition: PartitionId, state: PartitionState, warn: Callable[[str], None]) -> Checkpoint:
    name = spell([partition])
    if state.commit is None:
        first = state.start if _was_added(partition, state) else state.first
        return Checkpoint(first, first)
    try:
        stored = state.unsaved or checkpoint.read(*state.commit)
    except checkpoint.NewerFormat:
        warn(f"A newer version of redrive committed {name}. Messages that it finished out of order will run again.")
        stored = Checkpoint(state.commit[0], state.commit[0])
    point = applied_to(stored, state.topic, state.cluster_id)
    if point is None or point.offset > state.end:
        warn(f"The commit of {name} belongs to a log that was deleted or cut short. Reading it from the start.")
        return Checkpoint(state.start, state.start)
    if point is not stored:
        warn(
            f"The commit of {name} was copied from another cluster. Reading goes on from offset {point.offset}, and "
            "later messages that were finished out of order will run again."
        )
    if point.end > state.end:
        point = Checkpoint(point.offset, point.offset)
    if point.offset < state.start:
        expired = bisect_left(point.unfinished, state.start)
        warn(
            f"Kafka deleted up to {expired + max(0, state.start - point.end)} messages of {name} before they were "
            f"handled (offsets {point.offset} to {state.start - 1}). Raise the topic's retention, or consume faster."
        )
        unfinished, end = point.unfinished[expired:], max(point.end, state.start)
        point = replace(point, offset=unfinished[0] if unfinished else end, end=end, unfinished=unfinished)
    return replace(point)
