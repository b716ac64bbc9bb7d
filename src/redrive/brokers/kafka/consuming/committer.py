"""Commits the checkpoints of a member's partitions: soon after they change, and at once when asked."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaError, TopicPartition

from redrive.brokers.kafka.commits import checkpoint
from redrive.brokers.kafka.commits.checkpoint import Checkpoint
from redrive.brokers.kafka.consuming.partition import Partition
from redrive.brokers.kafka.consuming.poller import Poller
from redrive.telemetry.health import Health

_INTERVAL = 0.1
# Describing a long, scattered look-ahead takes milliseconds. It may use one part in this many of the time.
_THRIFT = 50
_RETRY = 0.05
# Commits fail for a moment in every rebalance.
_REPORT_AFTER = 10.0


@dataclass(slots=True)
class _Account:
    # The offset and metadata last confirmed, and the state of the partition that they describe.
    stored: tuple[int, str] | None
    version: object = None
    closing: bool = False
    complete: bool = True


class Committer:
    def __init__(self, poller: Poller, health: Health, subject: str, gap: float) -> None:
        """`gap` is the least time between two commits, even urgent ones, for a service that throttles them."""
        self._gap = gap
        self._poller = poller
        self._health = health
        self._subject = subject
        self._accounts: dict[Partition, _Account] = {}
        self._budget = checkpoint.BUDGET
        self._interval = _INTERVAL
        self._failing_since: float | None = None
        self._changed = asyncio.Event()
        self._urgent = asyncio.Event()
        self._flushes: list[asyncio.Future[None]] = []
        self.task = asyncio.create_task(self._run())

    def add(self, partition: Partition, stored: tuple[int, str] | None) -> None:
        self._accounts[partition] = _Account(stored)

    def touch(self) -> None:
        self._changed.set()

    async def flush(self) -> None:
        """Returns once every change so far is committed, or its partition removed."""
        if any(_is_behind(partition, account) for partition, account in self._accounts.items()):
            self._flushes.append(flushed := asyncio.get_running_loop().create_future())
            self._changed.set()
            self._urgent.set()
            self._poller.hurry()
            await flushed

    async def finish(self, partitions: Collection[Partition], timeout: float, *, clean: bool = True) -> None:
        """Makes their last commits, if it can in time."""
        accounts = {partition: self._accounts[partition] for partition in partitions if partition in self._accounts}
        for account in accounts.values():
            account.closing = clean
        with suppress(TimeoutError):
            await asyncio.wait_for(self.flush(), timeout)
        behind = [str(each) for each, account in accounts.items() if _is_behind(each, account) or not account.complete]
        if behind:
            text = f"Not all finished work on {', '.join(behind)} could be committed, so some may be delivered again."
            self._health.note(text, warning=True)

    def remove(self, partition: Partition) -> tuple[tuple[int, str] | None, Checkpoint] | None:
        """What the broker last confirmed, and what a last commit would have said."""
        account = self._accounts.pop(partition, None)
        if not self._accounts:
            self._succeeded(self._flushes)
        return (account.stored, partition.ledger.checkpoint(partition.position, closed=True)) if account else None

    def close(self) -> None:
        self.task.cancel()
        self._succeeded(self._flushes)

    async def _run(self) -> None:
        while True:
            await self._changed.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._interval):
                    await self._urgent.wait()
            self._changed.clear()
            self._urgent.clear()
            flushes = list(self._flushes)
            while error := await self._commit():
                self._failed(error)
                await asyncio.sleep(max(_RETRY, self._gap))
            self._succeeded(flushes)
            if self._gap:
                await asyncio.sleep(self._gap)

    async def _commit(self) -> KafkaError | None:
        began = time.thread_time()
        sending = {}
        for partition, account in self._accounts.items():
            if _is_behind(partition, account):
                version = _version(partition, account)
                state = partition.ledger.checkpoint(partition.position, closed=account.closing)
                metadata, account.complete = checkpoint.write(state, self._budget)
                if (state.offset, metadata) == account.stored and account.version:
                    account.version = version
                else:
                    sending[partition.place] = (account, version, (state.offset, metadata))
        self._interval = max(_INTERVAL, _THRIFT * (time.thread_time() - began))
        if not sending:
            return None
        offsets = [TopicPartition(*place, *commit) for place, (_, _, commit) in sending.items()]
        failure = None
        for place, error in (await self._poller.commit(offsets)).items():
            account, version, commit = sending[place]
            if error is None:
                account.version, account.stored = version, commit
            else:
                # It may have been stored all the same, so the next one must be sent whatever it says.
                account.version, failure = None, error
        return failure

    def _failed(self, error: KafkaError) -> None:
        if error.code() == KafkaError.OFFSET_METADATA_TOO_LARGE:
            self._budget //= 2
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() - self._failing_since > _REPORT_AFTER:
            self._health.report(self._subject, f"{self._subject} keep failing: {error.str()}.")

    def _succeeded(self, flushes: list[asyncio.Future[None]]) -> None:
        self._failing_since = None
        self._health.clear(self._subject)
        for flushed in flushes:
            if not flushed.done():
                flushed.set_result(None)
        self._flushes = [flushed for flushed in self._flushes if not flushed.done()]


def _version(partition: Partition, account: _Account) -> object:
    return partition.position, partition.ledger.version(), account.closing


def _is_behind(partition: Partition, account: _Account) -> bool:
    return not partition.lost and account.version != _version(partition, account)
