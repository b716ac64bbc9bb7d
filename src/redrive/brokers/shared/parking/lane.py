"""One key's parked messages, and how its lot's records describe them. No I/O."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from redrive.brokers.records import Delivery, Tries
from redrive.brokers.shared.parking.formats import WRITER_BITS, Blocker, Chunk, LaneStatus, decode_key

_number_of = attrgetter("number")
_WRITER_MASK = 2**WRITER_BITS - 1
# New messages wait in memory for a lane that is about to end, but no more than this many.
_MOST_ARRIVING = 256


class ParkedLane:
    """One key's parked messages. Every new message of the key joins it, until all of them have finished.

    In order, it holds: finished messages, those `out` with the engine, those only stored, and those `arriving`.
    """

    __slots__ = (
        *("arriving", "blocker", "chunks", "count", "done", "due", "finished", "id", "letters", "out"),
        *("reserved", "running", "stale", "stored", "suspect", "tries", "unclean_ends", "unconfirmed"),
    )

    def __init__(self, lane_id: bytes) -> None:
        self.id = lane_id
        self.blocker: Blocker | None = None
        # How many of its dead letters the source could still deliver again.
        self.letters = 0
        self.due = 0.0
        self.tries: Tries | None = None
        self.suspect = False
        self.running = False
        self.unclean_ends = 0
        # Its stored chunks, how many of their messages are finished, and how many are not.
        self.chunks: list[Chunk] = []
        self.done = 0
        self.count = 0
        self.out = 0
        # The messages and bytes that it has taken from the budget for reading back.
        self.reserved = (0, 0)
        # Deliveries from the source, which are settled once their chunk is confirmed.
        self.arriving: list[Delivery] = []
        # The chunk for the first of those, if one has been sent. After a failure the same one is sent again.
        self.unconfirmed: Chunk | None = None
        self.stored: LaneStatus | None = None
        # Records that are yet to be deleted.
        self.finished: tuple[Chunk, ...] = ()
        self.stale: tuple[LaneStatus, ...] = ()

    @property
    def may_run(self) -> bool:
        """Whether it waits for neither a dead letter nor a due time."""
        return not (self.blocker or self.due)

    @property
    def must_store_arriving(self) -> bool:
        """Whether new messages must be stored. When the lane is about to end, they can go straight to the engine."""
        if self.letters and not self.unconfirmed:
            # After a crash, the letter's message would otherwise be parked behind the messages that followed it.
            return False
        if self.unconfirmed or not self.may_run:
            return True
        return self.count > self.out or bool(self.count and (self.tries or len(self.arriving) >= _MOST_ARRIVING))

    @property
    def has_ended(self) -> bool:
        """Whether the lot holds no trace of it. Before then, a crash could run its messages again after newer ones."""
        return self.may_run and not (self.chunks or self.finished or self.stale or self.stored or self.unconfirmed)

    @property
    def since(self) -> float | None:
        """The epoch time at which it began to wait."""
        return self.blocker.since if self.blocker else self.chunks[0].parked_at if self.chunks else None

    def settle_first(self) -> None:
        """Counts its first unfinished message as finished."""
        self.done += 1
        self.count -= 1
        self.out -= 1
        self.tries, self.suspect, self.unclean_ends = None, False, 0

    def retire_finished_chunks(self) -> None:
        """Moves whole finished chunks to those that are to be deleted."""
        whole = 0
        while whole < len(self.chunks) and self.chunks[whole].count <= self.done:
            self.done -= self.chunks[whole].count
            whole += 1
        if whole:
            self.finished += tuple(self.chunks[:whole])
            del self.chunks[:whole]

    def status(self) -> LaneStatus:
        """How it stands now, with no number. Call `retire_finished_chunks` first."""
        progress = {chunk.number & _WRITER_MASK: (chunk.number, chunk.count) for chunk in self.finished}
        if self.done:
            progress[self.chunks[0].number & _WRITER_MASK] = (self.chunks[0].number, self.done)
        return LaneStatus(
            self.id,
            0,
            self.blocker,
            tuple(progress.values()),
            self.due,
            self.tries,
            self.suspect,
            self.running,
            self.unclean_ends,
        )

    def status_to_store(self) -> LaneStatus | None:
        """The status, unless the lot says that already. One that says nothing is better deleted than kept."""
        status, nothing = self.status(), LaneStatus(self.id)
        if self.stored:
            return None if status == replace(self.stored, number=0) != nothing else status
        return None if status == nothing else status


def restore_lanes(keys: Iterable[bytes]) -> tuple[dict[bytes, ParkedLane], int]:
    """The lanes that a lot's keys describe, and the highest number among its records."""
    chunks: defaultdict[bytes, list[Chunk]] = defaultdict(list)
    statuses: defaultdict[bytes, list[LaneStatus]] = defaultdict(list)
    highest = 0
    for record in filter(None, map(decode_key, keys)):
        highest = max(highest, record.number)
        if isinstance(record, Chunk):
            chunks[record.lane].append(record)
        else:
            statuses[record.lane].append(record)
    lanes = {lane_id: ParkedLane(lane_id) for lane_id in (*chunks, *statuses)}
    for lane_id, lane in lanes.items():
        _restore(
            lane, sorted(chunks.get(lane_id, ()), key=_number_of), sorted(statuses.get(lane_id, ()), key=_number_of)
        )
    return lanes, highest


def _restore(lane: ParkedLane, chunks: list[Chunk], statuses: list[LaneStatus]) -> None:
    reached = {pair[0] & _WRITER_MASK: pair for pair in sorted(pair for each in statuses for pair in each.progress)}
    finished = []
    for chunk in chunks:
        number, done = reached.get(chunk.number & _WRITER_MASK, (0, 0))
        if (chunk.number, chunk.count) <= (number, done):
            finished.append(chunk)
            continue
        if not lane.chunks and chunk.number == number:
            lane.done = done
        lane.chunks.append(chunk)
    lane.finished = tuple(finished)
    lane.count = sum(chunk.count for chunk in lane.chunks) - lane.done
    if statuses:
        lane.stored, lane.stale = statuses[-1], tuple(statuses[:-1])
        lane.blocker = lane.stored.blocker
    if lane.stored and lane.count:
        lane.due, lane.tries, lane.suspect = lane.stored.due, lane.stored.tries, lane.stored.suspect
        lane.unclean_ends = lane.stored.unclean_ends + lane.stored.running
