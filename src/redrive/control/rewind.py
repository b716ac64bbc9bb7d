"""Moves consumers back or forward on their sources, on any broker that keeps history."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from redrive.brokers.port import Log
from redrive.brokers.seeking import GroupInUse, Seek
from redrive.brokers.shared import audit
from redrive.brokers.shared.broker import Broker
from redrive.brokers.shared.parking.formats import CLOCK_SKEW
from redrive.brokers.shared.parking.summary import ParkingSummary
from redrive.brokers.subscription import Subscription
from redrive.errors import BROKER_ERRORS, ConfigError


class RewindRefused(Exception):
    """A rewind would lose, reorder or park twice some message, so nothing was moved."""


class Move(NamedTuple):
    """What a rewind does to one consumer."""

    consumer: str
    # The settled messages that run again, and the unsettled ones that never run.
    repeated: int
    skipped: int
    # Whether the broker may already have deleted messages that were published after the time.
    truncated: bool = False
    # The parked messages that stay as they are, and the listed dead letters whose messages run again.
    parked: int = 0
    letters: int = 0
    # Why the move cannot be made, with the way out, or "".
    obstacle: str = ""

    @property
    def changes_anything(self) -> bool:
        """False if the consumer is at that time already."""
        return bool(self.repeated or self.skipped)


class Rewind:
    """One move of some consumers to the epoch time `to`. `broker` is open.

    With `allow_skip`, a move that repeats some messages may skip others.
    """

    def __init__(
        self, broker: Broker, subscriptions: Sequence[Subscription], to: float, *, allow_skip: bool = False
    ) -> None:
        if not broker.transport.capabilities.rewinds:
            raise ConfigError(f"The {broker.transport.name} broker keeps no history, so it has nothing to rewind to.")
        if to > time.time():
            raise ConfigError(
                "That time is in the future. A time with no zone is in UTC. To skip all that waits, give --to now."
            )
        # Kafka gives times before 1970 meanings of their own. Whole milliseconds make `time` exact.
        self._to = max(int(to * 1000), 0) / 1000
        self._broker = broker
        self._subscriptions = subscriptions
        self._allow_skip = allow_skip

    @property
    def time(self) -> str:
        """The time in UTC, as `--to` takes it."""
        return datetime.fromtimestamp(self._to, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    async def plan(self) -> list[Move]:
        """Counts what would happen, and changes nothing. The app may be running."""
        moves = []
        for subscription in self._subscriptions:
            async with self._broker.transport.seek(subscription, self._to, exclusive=False) as seek:
                moves.append(await self._describe(subscription, seek))
        return moves

    async def time_to_wait(self, moves: Sequence[Move]) -> float:
        """The seconds for which to put off these moves, because a key was freed a moment ago.

        If its message ran and failed again so soon, a new process would take that release for the new letter's.
        """
        repeating, latest = {move.consumer for move in moves if move.repeated}, 0.0
        for subscription in self._subscriptions:
            if subscription.consumer in repeating and subscription.parks:
                async with aclosing(self._broker.store.read(Log.of(subscription, "audit"))) as batches:
                    async for batch in batches:
                        latest = max([latest, *(release.at for _, release in audit.releases(batch))])
        return max(latest + CLOCK_SKEW - time.time(), 0.0)

    async def run(
        self, *, by: str, agreed: Sequence[Move] = (), report: Callable[[Move], None] = lambda _: None
    ) -> list[Move]:
        """Checks every consumer, then moves each and reports it. It raises `GroupInUse` if a process runs.

        It refuses to repeat or skip more than the `agreed` moves do.
        """
        async with AsyncExitStack() as stack:
            seeks, moves = [], []
            for subscription in self._subscriptions:
                seeking = self._broker.transport.seek(subscription, self._to, exclusive=True)
                seeks.append(seek := await stack.enter_async_context(seeking))
                moves.append(await self._describe(subscription, seek))
            refuse_obstacles(moves)
            limits = {move.consumer: move for move in agreed}
            for move in moves if agreed else ():
                # A pattern may have matched another topic since.
                limit = limits.get(move.consumer, Move(move.consumer, 0, 0))
                if move.repeated > limit.repeated or move.skipped > limit.skipped:
                    raise RewindRefused(f"{move.consumer} has moved since it was counted. Run this again.")
            if wait := await self.time_to_wait(moves):
                raise RewindRefused(f"A dead letter's key was freed a moment ago. Run this again in {wait:.0f} s.")
            for subscription, seek, move in zip(self._subscriptions, seeks, moves, strict=True):
                if move.changes_anything:
                    await self._apply(subscription, seek, by)
                report(move)
        return moves

    async def _apply(self, subscription: Subscription, seek: Seek, by: str) -> None:
        """Moves one consumer. The audit entry comes first, so that no failure can leave a move unrecorded."""
        store, log = self._broker.store, Log.of(subscription, "audit")

        async def record(verb: audit.RewindVerb, reason: str) -> None:
            action = audit.Action(verb, by, time.time(), secrets.token_hex(8), [], reason=reason)
            await asyncio.shield(store.append(log, audit.encode(action)))

        await store.ensure(log, create=True)
        await record("rewind", f"to {self.time}, {spell_counts(seek.repeated, seek.skipped)}")
        try:
            await seek.apply()
        except (GroupInUse, *BROKER_ERRORS) as error:
            with suppress(*BROKER_ERRORS):
                why = "a process started meanwhile" if isinstance(error, GroupInUse) else "the broker did not confirm"
                await record("rewind_failed", f"to {self.time}, because {why}")
            raise

    async def _describe(self, subscription: Subscription, seek: Seek) -> Move:
        move = Move(subscription.consumer, seek.repeated, seek.skipped, seek.truncated)
        if not move.changes_anything:
            return move
        parking = await self._broker.letter_box(subscription).parking()
        move = move._replace(parked=parking.parked + parking.returning)
        if not move.repeated:
            return move
        letters = 0
        async with aclosing(self._broker.dead_letters(subscription)) as batches:
            async for batch in batches:
                letters += sum((it.origin.published_at or it.failure.failed_at or 0) >= self._to for it in batch)
        return move._replace(letters=letters, obstacle=self._obstacle(move, parking))

    def _obstacle(self, move: Move, parking: ParkingSummary) -> str:
        """Why a move that repeats messages cannot be made."""
        # A key that has had no message since before the time is not touched by the move.
        touched = sum(
            max([lane.since or 0.0, *(chunk.parked_at for chunk in lane.chunks)]) >= self._to - CLOCK_SKEW
            for lanes in parking.blocked.values()
            for lane in lanes
        )
        if touched:
            return (
                f"{move.consumer} has parked keys ({touched:,}) whose messages would be parked a second time. Replay, "
                "discard or release their dead letters with `redrive dlq`, and then `redrive run --until-idle`."
            )
        if parking.returning:
            return (
                f"{move.consumer} has parked messages ({parking.returning:,}) that are about to run, and would run "
                "before older ones. Let them finish with `redrive run --until-idle`."
            )
        if move.skipped and not self._allow_skip:
            return (
                f"{move.consumer} has unhandled messages ({move.skipped:,}) from before {self.time}, which would never "
                "run. Give an earlier time to keep them, or --allow-skip to give them up."
            )
        return ""


def spell_counts(repeated: int, skipped: int) -> str:
    """What a move did, in words."""
    return f"{repeated:,} to run again, {skipped:,} skipped"


def refuse_obstacles(moves: Sequence[Move]) -> None:
    """Raises `RewindRefused`, with every reason, if any of the moves cannot be made."""
    if obstacles := [move.obstacle for move in moves if move.obstacle]:
        raise RewindRefused("\n".join(obstacles))
