"""Commits the checkpoints of a member's partitions: soon after they change, and at once when asked."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaError, TopicPartition

from redrive.brokers.kafka.commits import checkpoint
from redrive.brokers.kafka.consuming.partition import Partition
from redrive.brokers.kafka.consuming.poller import Poller
from redrive.brokers.kafka.fetched import Commit
from redrive.brokers.shared.tasks import wait_at_most
from redrive.clock import Clock
from redrive.telemetry.health import Health

_INTERVAL = 0.1
# Describing a long, scattered look-ahead takes milliseconds. It may use one part in this many of the time.
_TIME_SHARE = 50
_RETRY_INTERVAL = 0.05
# Commits fail for a moment in every rebalance.
_REPORT_AFTER = 10.0
_LAST_COMMIT_TIMEOUT = 5.0


@dataclass(slots=True)
class _CommitState:
    # The offset and metadata last confirmed, and the state of the partition that they describe.
    stored: Commit | None
    version: object = None
    closing: bool = False
    complete: bool = True


class Committer:
    """Makes one receiver's commits. `gap` is the least time between two, for a service that throttles them."""

    def __init__(self, poller: Poller, health: Health, clock: Clock, subject: str, gap: float) -> None:
        self._now = clock.now
        self._gap = gap
        self._poller = poller
        self._health = health
        self._subject = subject
        self._states: dict[Partition, _CommitState] = {}
        self._budget = checkpoint.BUDGET
        self._interval = _INTERVAL
        self._failing_since: float | None = None
        self._changed = asyncio.Event()
        self._urgent = asyncio.Event()
        self._flushes: list[asyncio.Future[None]] = []

    def add(self, partition: Partition, stored: Commit | None) -> None:
        """Begins to commit the partition. `stored` is the commit that it has now."""
        self._states[partition] = _CommitState(stored)

    def touch(self) -> None:
        """Notes that some partition's checkpoint may have changed."""
        self._changed.set()

    async def flush(self) -> None:
        """Returns once every change so far is committed, or its partition removed."""
        if any(_is_behind(partition, state) for partition, state in self._states.items()):
            self._flushes.append(flushed := asyncio.get_running_loop().create_future())
            self._changed.set()
            self._urgent.set()
            self._poller.hurry()
            await flushed

    async def finish(self, partitions: Collection[Partition], *, clean: bool) -> None:
        """Makes the partitions' last commits, and warns if that cannot be done in time."""
        states = {partition: self._states[partition] for partition in partitions if partition in self._states}
        for state in states.values():
            state.closing = clean
        with suppress(TimeoutError):
            await asyncio.wait_for(self.flush(), _LAST_COMMIT_TIMEOUT)
        behind = [str(each) for each, state in states.items() if _is_behind(each, state) or not state.complete]
        if behind:
            text = f"Not all finished work on {', '.join(behind)} could be committed, so some may be delivered again."
            self._health.note(text, warning=True)

    def remove(self, partition: Partition) -> Commit | None:
        """Stops committing the partition, and returns the last commit that the broker confirmed."""
        state = self._states.pop(partition)
        if not self._states:
            self._succeeded(self._flushes)
        return state.stored

    async def run(self) -> None:
        """Commits until it is cancelled."""
        while True:
            await self._changed.wait()
            await wait_at_most(self._interval, self._urgent)
            self._changed.clear()
            self._urgent.clear()
            flushes = list(self._flushes)
            while error := await self._commit():
                self._failed(error)
                await asyncio.sleep(max(_RETRY_INTERVAL, self._gap))
            self._succeeded(flushes)
            if self._gap:
                await asyncio.sleep(self._gap)

    async def _commit(self) -> KafkaError | None:
        began = time.thread_time()
        sending = {}
        for partition, state in self._states.items():
            if _is_behind(partition, state):
                version = _version(partition, state)
                point = partition.checkpoint(closed=state.closing)
                metadata, state.complete = checkpoint.write(point, self._budget)
                if (point.offset, metadata) == state.stored and state.version:
                    state.version = version
                else:
                    sending[partition.id] = (state, version, (point.offset, metadata))
        self._interval = max(_INTERVAL, _TIME_SHARE * (time.thread_time() - began))
        if not sending:
            return None
        offsets = [TopicPartition(*partition_id, *commit) for partition_id, (_, _, commit) in sending.items()]
        failure = None
        for partition_id, error in (await self._poller.commit(offsets)).items():
            state, version, commit = sending[partition_id]
            if error is None:
                state.version, state.stored = version, commit
            else:
                # It may have been stored all the same, so the next one must be sent whatever it says.
                state.version, failure = None, error
        return failure

    def _failed(self, error: KafkaError) -> None:
        if error.code() == KafkaError.OFFSET_METADATA_TOO_LARGE:
            self._budget //= 2
        self._failing_since = self._failing_since or self._now()
        if self._now() - self._failing_since > _REPORT_AFTER:
            self._health.report(self._subject, f"{self._subject} keep failing: {error.str()}.")

    def _succeeded(self, flushes: list[asyncio.Future[None]]) -> None:
        self._failing_since = None
        self._health.clear(self._subject)
        for flushed in flushes:
            if not flushed.done():
                flushed.set_result(None)
        self._flushes = [flushed for flushed in self._flushes if not flushed.done()]


def _version(partition: Partition, state: _CommitState) -> object:
    return partition.version(), state.closing


def _is_behind(partition: Partition, state: _CommitState) -> bool:
    return not partition.lost and state.version != _version(partition, state)
