"""Keeps one shard's parking lot in step with its lanes, and reads their messages back when they may run."""

import asyncio
import secrets
from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec.structs import replace

from redrive.brokers.port import ParkingLot
from redrive.brokers.records import Delivery, History, Shard
from redrive.brokers.shared.confirmations import outcomes
from redrive.brokers.shared.history import restore
from redrive.brokers.shared.parking.budget import Budget
from redrive.brokers.shared.parking.formats import (
    WRITER_BITS,
    Chunk,
    LaneStatus,
    decode_chunk,
    encode_chunk,
    encode_key,
)
from redrive.brokers.shared.parking.lane import ParkedLane, restore_lanes
from redrive.clock import Clock
from redrive.errors import BROKER_ERRORS, TooLarge
from redrive.telemetry.health import Health

# How long the progress of a running lane may go unstored. A crash repeats that much.
_PROGRESS_INTERVAL = 0.1
_RETRY_AFTER = 1.0
_LANES_A_ROUND = 2000
# About what a message adds to a chunk besides its own size.
_OVERHEAD = 32


class LotOwner(Protocol):
    """The engine, as a lot sees it."""

    def stored(self, deliveries: list[Delivery]) -> None:
        """These arriving deliveries now have confirmed copies, and are to be settled."""

    def read_back(self, lane: ParkedLane, deliveries: list[Delivery]) -> None:
        """These parked messages may run, in order."""

    def lane_ended(self, lane: ParkedLane) -> None:
        """The lane is gone. What was `arriving` in it may run."""


class Lot:
    """One shard's lanes and their storage. Change a lane and then `touch` it; each round then stores many lanes."""

    def __init__(
        self, shard: Shard, store: ParkingLot, owner: LotOwner, budget: Budget, health: Health, clock: Clock
    ) -> None:
        self.shard = shard
        self.lanes, highest = restore_lanes(store.keys())
        self._store = store
        self._owner = owner
        self._budget = budget
        self._health = health
        self._wall = clock.wall
        self._subject = f"The failure to park messages of {shard}"
        self._number = highest >> WRITER_BITS << WRITER_BITS | secrets.randbits(WRITER_BITS)
        self._chunk_size = budget.chunk_size
        self._changed = dict.fromkeys(self.lanes.values())
        # The lanes that wait for room in the budget, and those whose last chunk was refused.
        self._wanting: dict[ParkedLane, None] = {}
        self._refused: dict[ParkedLane, None] = {}
        self._flushes: list[asyncio.Future[None]] = []
        self._closing = False
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def lane(self, lane_id: bytes) -> ParkedLane:
        """The lane of that id, which is begun if there is none."""
        if (lane := self.lanes.get(lane_id)) is None:
            lane = self.lanes[lane_id] = ParkedLane(lane_id)
        return lane

    def touch(self, lane: ParkedLane, *, urgent: bool = True) -> None:
        """Has the lane's changes stored: at once if `urgent`, and otherwise soon."""
        self._changed[lane] = None
        if urgent:
            self._wake.set()
        else:
            self._wake_after(_PROGRESS_INTERVAL)

    def settle(self, lane: ParkedLane) -> None:
        """Counts the first of the lane's messages that are out as finished."""
        lane.settle_first()
        if lane.out:
            self.touch(lane, urgent=False)
        else:
            self._finish_read(lane)

    def put_back(self, lane: ParkedLane, deliveries: Collection[Delivery]) -> None:
        """Takes back the last of the lane's messages that are out, which have left memory and will be read again."""
        lane.out -= len(deliveries)
        if not lane.out:
            return self._finish_read(lane)
        size = lane.reserved[1] - sum(delivery.size + _OVERHEAD for delivery in deliveries)
        return self._budget.reserve(lane, lane.out, max(size, 0))

    def room_made(self) -> None:
        """Wakes the lanes that wait for room in the budget."""
        if self._wanting:
            self._wake.set()

    async def flush(self) -> None:
        """Returns once every lane's status is stored as it stands now, or the lot is closed."""
        if self.lanes:
            self._flushes.append(flushed := self._loop.create_future())
            self._wake.set()
            await flushed

    async def run(self) -> None:
        """Works until it is cancelled, which `close` must go with."""
        while True:
            self._wake.clear()
            await self._try_round()
            await self._wake.wait()

    async def stop_running(self) -> None:
        """Records that no message is in hand any more, so that the next owner counts no unclean end."""
        self._closing = True
        for lane in self.lanes.values():
            if lane.running:
                lane.running = False
                self.touch(lane)
        await self.flush()

    def close(self) -> list[ParkedLane]:
        """Lets go of its lanes, and returns them."""
        lanes, self.lanes = list(self.lanes.values()), {}
        self._end_flushes(self._flushes)
        self._health.clear(self._subject)
        if self._timer:
            self._timer.cancel()
        return lanes

    async def _try_round(self) -> None:
        self._choose_lanes_to_run()
        flushes, lanes = list(self._flushes), list(self._changed)
        self._changed.clear()
        try:
            for start in range(0, len(lanes), _LANES_A_ROUND):
                await self._round(lanes[start : start + _LANES_A_ROUND])
        except BROKER_ERRORS as error:
            self._health.report(self._subject, f"The parked messages of {self.shard} are stuck: {error}", "notice")
            self._changed.update(dict.fromkeys(lane for lane in lanes if self.lanes.get(lane.id) is lane))
            await asyncio.sleep(_RETRY_AFTER)
            self._wake.set()
        else:
            self._end_flushes(flushes)
            if not self._refused:
                self._health.clear(self._subject)

    async def _round(self, lanes: Sequence[ParkedLane]) -> None:
        """Stores the lanes' changes. A block goes before what is parked behind it, and progress before any deletion."""
        lanes = [lane for lane in lanes if self.lanes.get(lane.id) is lane]
        await self._store_statuses(lanes)
        if not self._closing:
            await self._store_chunks(lanes)
        await self._delete_garbage(lanes)
        if self.shard.owned:
            await self._read_back(lanes)
        for lane in lanes if self.shard.owned else ():
            self._plan_next(lane)

    def _choose_lanes_to_run(self) -> None:
        while self._wanting and self._budget.has_room and self.shard.owned:
            del self._wanting[lane := next(iter(self._wanting))]
            if lane.may_run and lane.count and not lane.out:
                lane.retire_finished_chunks()
                chunks = lane.chunks[: self._budget.chunks_to_read(lane)]
                self._budget.reserve(lane, sum(each.count for each in chunks), sum(each.size for each in chunks))
                lane.running = True
                self._changed[lane] = None

    async def _store_statuses(self, lanes: Sequence[ParkedLane]) -> None:
        writes = []
        for lane in lanes:
            lane.retire_finished_chunks()
            if (status := lane.status_to_store()) is None:
                continue
            if lane.stored and status == LaneStatus(lane.id) and not lane.stale:
                # There is nothing left to say, and no older record that would speak in its place.
                lane.stale = (lane.stored,)
                lane.stored = None
            else:
                status = replace(status, number=self._next_number())
                writes.append((lane, status, self._store.put(encode_key(status), b"")))
        errors = await outcomes([confirmation for _, _, confirmation in writes])
        for (lane, status, _), error in zip(writes, errors, strict=True):
            # One that failed may have been stored all the same.
            if replaced := status if error else lane.stored:
                lane.stale += (replaced,)
            lane.stored = lane.stored if error else status
        if error := next(filter(None, errors), None):
            raise error

    async def _store_chunks(self, lanes: Sequence[ParkedLane]) -> None:
        """Stores one chunk of each lane's new messages. With more, a failure could leave a gap in the lane."""
        lanes = [
            lane
            for lane in lanes
            if lane.arriving and lane.must_store_arriving and lane not in self._refused
            if lane.blocker == (lane.stored and lane.stored.blocker)
        ]
        confirmations = [self._send_chunk(lane) for lane in lanes]
        stored: list[Delivery] = []
        for lane, error in zip(lanes, await outcomes(confirmations), strict=True):
            chunk = lane.unconfirmed
            assert chunk
            if error:
                self._chunk_failed(lane, chunk, error)
                continue
            lane.unconfirmed = None
            lane.chunks.append(chunk)
            lane.count += chunk.count
            stored += lane.arriving[: chunk.count]
            del lane.arriving[: chunk.count]
        self._owner.stored(stored)

    def _send_chunk(self, lane: ParkedLane) -> asyncio.Future[None]:
        if lane.unconfirmed is None:
            count = size = 0
            for delivery in lane.arriving[: self._budget.chunk_count]:
                if count and size + delivery.size > self._chunk_size:
                    break
                count, size = count + 1, size + delivery.size + _OVERHEAD
            lane.unconfirmed = Chunk(lane.id, self._next_number(), count, size, self._wall())
        value = encode_chunk(lane.arriving[: lane.unconfirmed.count], self._store)
        return self._store.put(encode_key(lane.unconfirmed), value)

    def _chunk_failed(self, lane: ParkedLane, chunk: Chunk, error: BaseException) -> None:
        if isinstance(error, TooLarge):
            lane.unconfirmed = None
            if chunk.count > 1:
                self._chunk_size = chunk.size // 2
                return
        if not self._refused:
            self._loop.call_later(_RETRY_AFTER, self._retry_refused)
        self._refused[lane] = None
        text = f"{lane.arriving[0]} stays unsettled, because it cannot be parked: {error}"
        self._health.report(self._subject, text, "notice")

    def _retry_refused(self) -> None:
        refused, self._refused = self._refused, {}
        for lane in refused:
            self.touch(lane)

    async def _delete_garbage(self, lanes: Sequence[ParkedLane]) -> None:
        lanes = [lane for lane in lanes if lane.finished or lane.stale]
        if lanes:
            keys = [encode_key(chunk) for lane in lanes for chunk in lane.finished]
            await self._store.delete(keys + [encode_key(status) for lane in lanes for status in lane.stale])
        for lane in lanes:
            lane.finished, lane.stale = (), ()

    async def _read_back(self, lanes: Sequence[ParkedLane]) -> None:
        # A lane is marked as running before it runs, or a message that kills the process would leave no trace.
        lanes = [lane for lane in lanes if lane.running and not lane.out and lane.stored and lane.stored.running]
        wanted = {lane: lane.chunks[: self._budget.chunks_to_read(lane)] for lane in lanes}
        keys = [encode_key(chunk) for chunks in wanted.values() for chunk in chunks]
        values = iter(await self._store.get(keys) if keys else ())
        for lane, chunks in wanted.items():
            found = [next(values) for _ in chunks]
            if lane.running and self.shard.owned:
                self._hand_out(lane, chunks, found)

    def _hand_out(self, lane: ParkedLane, chunks: list[Chunk], values: list[bytes | None]) -> None:
        if values[0] is None:
            # An earlier owner, which had been frozen, finished it after we took over.
            lane.count -= chunks[0].count - lane.done
            lane.done = chunks[0].count
            return self._finish_read(lane)
        deliveries: list[Delivery] = []
        for value in values:
            if value is None:
                break
            deliveries += decode_chunk(value, self.shard)
        del deliveries[: lane.done]
        first = deliveries[0]
        restore(first, History(None, lane.tries, lane.suspect if lane.tries else first.suspect))
        if first.tries.failed:
            # It may well fail again, and the rest would then have been read for nothing.
            del deliveries[1:]
            self._budget.reserve(lane, 1, first.size)
        for delivery in deliveries:
            delivery.raw = self._store.unpack(delivery.raw, delivery)
            delivery.parked_in = lane
            if lane.unclean_ends:
                restore(delivery, History(None, None, delivery.suspect, lane.unclean_ends))
        lane.out = len(deliveries)
        return self._owner.read_back(lane, deliveries)

    def _finish_read(self, lane: ParkedLane) -> None:
        lane.running = False
        self._budget.reserve(lane, 0, 0)
        if lane.may_run and lane.count:
            self._wanting[lane] = None
        self.touch(lane)

    def _plan_next(self, lane: ParkedLane) -> None:
        if lane.has_ended:
            del self.lanes[lane.id]
            self._owner.lane_ended(lane)
            return
        if lane.may_run and lane.count and not lane.running:
            self._wanting[lane] = None
            if self._budget.has_room:
                self._wake.set()
        to_store = lane.arriving and lane.must_store_arriving and lane not in self._refused
        if to_store or (not lane.out and lane.status_to_store()):
            self.touch(lane)

    def _next_number(self) -> int:
        self._number += 1 << WRITER_BITS
        return self._number

    def _wake_after(self, wait: float) -> None:
        def wake() -> None:
            self._timer = None
            self._wake.set()

        self._timer = self._timer or self._loop.call_later(wait, wake)

    def _end_flushes(self, flushes: list[asyncio.Future[None]]) -> None:
        for flushed in flushes:
            if not flushed.done():
                flushed.set_result(None)
        self._flushes = [flushed for flushed in self._flushes if not flushed.done()]
