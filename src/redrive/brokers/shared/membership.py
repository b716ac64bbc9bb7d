"""Keeps a receiver in a consumer's group, and replaces it whenever it ends."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Protocol

from redrive.brokers.port import ParkingLot, Receiver, Transport, TransportSettings
from redrive.brokers.records import Delivery, Shard
from redrive.brokers.subscription import Subscription, name_of
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.policy.backoff import Backoff

_REJOIN = Backoff(0.1, max=0.5)
# A refusal lasts until a person mends its cause, and each one is a line in the broker's log.
_WAIT_AFTER_REFUSAL = 2.0
# A receiver that lasted this long has ended for a new reason, so the waits begin again from the shortest.
_STABLE_AFTER = 5.0


class ShardOwner(Protocol):
    """The engine, as a feed sees it. `port.Listener` describes these calls."""

    def assigned(self, shards: Collection[Shard], lots: Mapping[Shard, ParkingLot]) -> None:
        """Takes on the shards and their parking lots, before their first delivery."""

    async def revoked(self, shards: Collection[Shard]) -> None:
        """Ends the work on the shards, and returns once they may be handed over."""

    async def lost(self, shards: Collection[Shard], deliveries: Collection[Delivery] = ()) -> None:
        """Gives up shards or deliveries that the broker has already taken back."""


class Session:
    """One receiver's listener. It knows which shards that receiver holds, and how it ended."""

    def __init__(self, owner: ShardOwner, on_arrival: Callable[[], None]) -> None:
        self.shards: set[Shard] = set()
        self.ending: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self.arrived = on_arrival
        self._owner = owner

    def assigned(self, shards: Collection[Shard], lots: Mapping[Shard, ParkingLot] | None = None) -> None:
        """Records the shards and tells the owner, unless the receiver has ended."""
        if not self.ending.done():
            self.shards.update(shards)
            self._owner.assigned(shards, lots or {})

    async def revoked(self, shards: Collection[Shard]) -> None:
        """Has the owner hand over those of the shards that this receiver holds."""
        if held := [shard for shard in shards if shard in self.shards]:
            await self._owner.revoked(held)
            self.shards.difference_update(held)

    async def lost(self, shards: Collection[Shard], deliveries: Collection[Delivery] = ()) -> None:
        """Tells the owner of the lost shards and deliveries that this receiver holds."""
        held = [shard for shard in shards if shard in self.shards]
        deliveries = [delivery for delivery in deliveries if delivery.shard in self.shards]
        if held or deliveries:
            await self._owner.lost(held, deliveries)
            self.shards.difference_update(held)

    def ended(self, error: Exception | None = None) -> None:
        """Records how the receiver ended. Only the first report counts."""
        if not self.ending.done():
            self.ending.set_result(error)


class Membership:
    """A consumer's place in its group, for its source or for its retries. `receiver` is `None` between two stays."""

    def __init__(
        self,
        transport: Transport,
        settings: TransportSettings,
        subscription: Subscription,
        new_session: Callable[[], Session],
        *,
        retries: bool,
    ) -> None:
        self.receiver: Receiver | None = None
        self.session = new_session()
        self._transport = transport
        self._health = settings.health
        self._clock = settings.clock
        self._subscription = subscription
        self._new_session = new_session
        self._retries = retries
        place = name_of(subscription.destination("retry")) if retries else subscription.name
        self._subject = f"The failure to consume {place} as {subscription.group}"

    async def join(self, previous: Receiver | None = None) -> None:
        """Opens a receiver, if there is anything to read."""
        self.session = session = self._new_session()
        try:
            self.receiver = await self._transport.receive(
                self._subscription, session, retries=self._retries, previous=previous
            )
        except BaseException:
            session.ended()
            await session.lost(list(session.shards))
            raise
        session.arrived()

    async def stay(self) -> None:
        """Runs until it is cancelled, or raises the error that must stop the app."""
        failures = 0
        while previous := self.receiver:
            joined_at = self._clock.now()
            error = await asyncio.shield(self.session.ending)
            if error and not isinstance(error, BrokerUnreachable):
                raise error
            if error:
                self._report(error)
            await (self.session.lost if error else self.session.revoked)(list(self.session.shards))
            await self._close_receiver(clean=True)
            failures = 0 if self._clock.now() - joined_at > _STABLE_AFTER else failures
            failures = await self._rejoin(previous, failures)
            self._health.clear(self._subject)

    async def leave(self, *, clean: bool) -> None:
        """Closes the receiver. `stay` must have ended."""
        self.session.ended()
        await self._close_receiver(clean=clean)
        self._health.clear(self._subject)

    async def _rejoin(self, previous: Receiver, failures: int) -> int:
        """Joins again, for as long as that takes. Returns how many times in a row it has had to join."""
        while True:
            failures += 1
            await asyncio.sleep(_REJOIN.jittered(failures, self._clock.chance()))
            try:
                await self.join(previous)
                return failures
            except BrokerUnreachable as error:
                self._report(error)
            except ConfigError as error:
                # The set-up worked before, so whoever changed it may change it back.
                self._report(error)
                await asyncio.sleep(_WAIT_AFTER_REFUSAL)

    async def _close_receiver(self, *, clean: bool) -> None:
        receiver, self.receiver = self.receiver, None
        if receiver:
            closing = asyncio.ensure_future(receiver.close(clean=clean))
            try:
                await asyncio.shield(closing)
            except asyncio.CancelledError:
                # A shutdown in the middle of a rejoin must not leave a half-closed client in the group.
                with suppress(BrokerUnreachable):
                    await closing
                raise
        self.session.shards.clear()

    def _report(self, error: Exception) -> None:
        self._health.report(self._subject, f"{str(error).rstrip('.')}. Trying again.")
