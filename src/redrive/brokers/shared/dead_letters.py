"""One consumer's dead letters, and the audit trail of what was done with them."""

import asyncio
import math
from asyncio import Future
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from itertools import takewhile

from redrive.brokers.port import Lease, Log, Store, Transport
from redrive.brokers.records import Letter, RawLetter, Record, Shard
from redrive.brokers.shared import audit
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.shared.failures import belongs_to, letter_from, replay_record
from redrive.brokers.shared.leases import wait_to_acquire
from redrive.brokers.shared.parking.formats import decode_chunk, encode_key, hold_id
from redrive.brokers.shared.parking.lane import ParkedLane
from redrive.brokers.shared.parking.summary import Blocked, BlockedLane, ParkingSummary, lanes_in_slices
from redrive.brokers.subscription import Subscription
from redrive.clock import Clock
from redrive.errors import BrokerUnreachable, ConfigError

_FEW_KEYS = 50


class DeadLetterBox:
    """Building one does no I/O. Close a generator that is left unfinished.

    Its methods raise `BrokerUnreachable`, `PublishError` or `ConfigError`.
    """

    def __init__(
        self, transport: Transport, store: Store, subscription: Subscription, clock: Clock, *, in_state: bool = False
    ) -> None:
        self._wall = clock.wall
        self._transport = transport
        self._store = store
        self._subscription = subscription
        self._audit = Log.of(subscription, "audit")
        self._lease: Lease | None = None
        self._in_state = in_state
        self._store_is_checked = False

    async def scan(
        self, *, changing: bool = False, ids: Collection[str] | None = None
    ) -> AsyncGenerator[Sequence[RawLetter]]:
        """The letters as they stand, in batches. With `ids`, it may pass over letters that have none of them.

        With `changing` it first waits until no other such scan is in progress anywhere. Only then may `resend` and
        `remove` be called, and only for letters of the latest batch.
        """
        subscription = self._subscription
        async with AsyncExitStack() as stack:
            if changing:
                await self._refuse_wrong_store()
                take = partial(self._store.lease, self._audit)
                self._lease = await wait_to_acquire(take, f"the dead letters of {subscription.name}")
                stack.push_async_callback(self._lease.release)
            async for batch in await stack.enter_async_context(aclosing(self._transport.scan(subscription, ids))):
                if letters := [letter for letter in batch if not letter.shared or self._is_ours(letter)]:
                    yield letters

    def read(self, letter: RawLetter) -> Letter:
        """Decodes a letter. It never raises, whatever wrote the letter."""
        return letter_from(self._subscription, letter, self._transport.read(self._subscription, letter))

    async def resend(self, letters: Sequence[RawLetter], *, ticket: int = 0, body: bytes | None = None) -> None:
        """Returns once copies are confirmed at the retry destination. They are byte-exact, unless `body` is given."""
        if not (self._lease and self._lease.held):
            raise BrokerUnreachable(
                "This replay was out of touch with the broker for too long, so another may have begun. Run it again."
            )
        subscription, forward = self._subscription, self._transport.forward
        record = replay_record(subscription, ticket)
        await all_confirmed([forward(subscription, letter, record, body) for letter in letters])

    async def remove(self, letters: Sequence[RawLetter]) -> None:
        """No later scan shows them."""
        await self._transport.delete(self._subscription, letters)

    def write_log(self, entry: bytes) -> Future[None]:
        """Adds to the audit trail. The future ends when the entry is durable, and must not be cancelled."""
        return self._store.append(self._audit, entry)

    async def read_log(self, *, follow: bool = False) -> AsyncGenerator[Sequence[bytes]]:
        """The audit trail, from its first entry to its last. With `follow`, it goes on to wait for more."""
        async with aclosing(self._store.read(self._audit, follow=follow)) as batches:
            async for batch in batches:
                yield [entry.data for entry in batch]

    @property
    def parks(self) -> bool:
        """Whether a letter can hold its key."""
        return self._subscription.order != "none"

    async def free_keys(self, letters: Sequence[Letter]) -> None:
        """Lets the messages that are parked behind these letters run."""
        await self.free_holds([hold_id(letter.message_id, letter.key) for letter in letters])

    async def free_holds(self, hold_ids: list[str]) -> None:
        """As `free_keys`, for holds whose letters need not be there."""
        await self._refuse_wrong_store()
        await asyncio.shield(self.write_log(audit.encode(audit.Release(hold_ids, self._wall()))))

    async def parking(self, into: Blocked | None = None) -> ParkingSummary:
        """What is parked, and behind which letters. It needs no running consumer. `into` may keep the lanes on disk."""
        subscription, summary = self._subscription, ParkingSummary({} if into is None else into)
        park_for = math.inf if subscription.park_for is None else subscription.park_for
        expired_at = self._wall() - park_for if subscription.parks else math.inf
        async for lanes in self._lanes():
            summary.add(lanes, expired_at=expired_at)
        if summary.blocked:
            # The log is kept for good, so it is never held in memory whole.
            async with aclosing(self._store.read(self._audit)) as batches:
                async for batch in batches:
                    for position, release in audit.releases(batch):
                        summary.free([(position, release)])
                        await _let_others_run(len(release.hold_ids))
        return summary

    async def parked_behind(self, lane: BlockedLane, limit: int) -> list[Record]:
        """The first messages of a lane from `parking`, as far as they are still parked."""
        keys, count = [], -lane.done
        for chunk in lane.chunks:
            if count >= limit:
                break
            keys.append(encode_key(chunk))
            count += chunk.count
        values: dict[bytes, bytes] = {}
        if keys:
            async for lot in self._transport.read_lots(self._subscription, keys):
                values |= {key: lot[key] for key in keys if key in lot}
        shard = Shard(self._subscription.name)
        found = [each for key in takewhile(values.get, keys) for each in decode_chunk(values[key], shard)]
        return [Record(each.body, each.key, each.headers) for each in found[lane.done : lane.done + limit]]

    async def has_consumer(self) -> bool:
        """Whether a consumer seems to be running that would receive a replay."""
        return await self._transport.has_consumer(self._subscription)

    async def _refuse_wrong_store(self) -> None:
        """Raises `ConfigError` if the consumer's holds say that it follows another audit log than this one."""
        if self._store_is_checked or not self.parks:
            return
        is_wrong = False
        # A replay needs no access to the lots, and must work when their owner does not answer.
        with suppress(BrokerUnreachable, ConfigError):
            async for lanes in self._lanes():
                is_wrong |= any(lane.blocker and lane.blocker.in_state != self._in_state for lane in lanes)
        if is_wrong:
            how, way_out = (
                ("without", "Leave out --state and REDRIVE_STATE")
                if self._in_state
                else ("with", "Give the same --state (state= in Python), or set REDRIVE_STATE")
            )
            raise ConfigError(
                f"{self._subscription.consumer} runs {how} --state, so it would never hear of this change, and its "
                f"parked keys would stay parked. {way_out}."
            )
        self._store_is_checked = True

    async def _lanes(self) -> AsyncGenerator[Collection[ParkedLane]]:
        async for lot in self._transport.read_lots(self._subscription):
            for lanes in lanes_in_slices(lot):
                yield lanes
                await _let_others_run(len(lanes))

    def _is_ours(self, letter: RawLetter) -> bool:
        return belongs_to(self._subscription, self._transport.read(self._subscription, letter).record)


async def _let_others_run(keys: int) -> None:
    """A million keys take many seconds to go through, and the console or the app shares this loop."""
    if keys > _FEW_KEYS:
        await asyncio.sleep(0)
