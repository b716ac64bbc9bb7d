"""Where to begin on newly assigned partitions, given their commits and the logs as they are now."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from redrive.brokers.kafka.cluster import Place, Topic
from redrive.brokers.kafka.commits import checkpoint, crashes
from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.commits.ledger import bound_of_first


@dataclass(frozen=True, slots=True)
class Log:
    """A partition as the cluster describes it."""

    topic: Topic
    start: int
    end: int
    commit: tuple[int, str] | None
    # Where a group with no commit begins.
    first: int
    # What this process knew when it lost the partition, if nobody has committed since.
    unsaved: Checkpoint | None = None


def starting_points(
    logs: Mapping[Place, Log], concurrency: int, warn: Callable[[str], None]
) -> dict[Place, Checkpoint]:
    found = {place: _within_log(f"{place[0]}[{place[1]}]", log, warn) for place, log in logs.items()}
    explained = any(point.evidence.state == "alone" for point in found.values())
    for place, point in found.items():
        if point.evidence.state != "closed":
            log = logs[place]
            reach = crashes.reach(concurrency, log.topic.partitions)
            first = partial(bound_of_first, point)
            point.evidence = crashes.after_unclean_end(point.evidence, first, log.end, reach, explained=explained)
    return found


def _within_log(name: str, log: Log, warn: Callable[[str], None]) -> Checkpoint:
    if log.commit is None:
        return Checkpoint(log.first, log.first, topic_id=log.topic.id)
    try:
        point = log.unsaved or checkpoint.read(*log.commit)
    except checkpoint.NewerFormat:
        warn(f"A newer version of redrive committed {name}. Messages that it finished out of order will run again.")
        point = Checkpoint(log.commit[0], log.commit[0])
    if point.topic_id not in ("", log.topic.id) or point.offset > log.end:
        warn(f"The commit of {name} belongs to a log that was deleted or cut short. Reading it from the start.")
        return Checkpoint(log.start, log.start, topic_id=log.topic.id)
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
    return replace(point, topic_id=log.topic.id)
