"""A lease that is kept in a log's topic. Of two who claim it at once, the one whose record comes first has it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from redrive.brokers.kafka.scan import Scanned
from redrive.clock import Clock
from redrive.errors import PublishError

LEASE_KEY = b"turn"
# Any other value claims the lease or renews it.
_RELEASED = b""
_RENEWAL_INTERVAL = 1.0
# The holder counts on each renewal for less time than the others let it stand.
_HELD_FOR = 5.0
_EXPIRES_AFTER = 6.0

_Write = Callable[[bytes], asyncio.Future[None]]


class KafkaLease:
    """A lease that this process has won, and renews until it is released."""

    def __init__(self, write: _Write, claimed_at: float, clock: Clock) -> None:
        self._write = write
        self._now = clock.now
        self._held_until = claimed_at + _HELD_FOR
        self._renewing = asyncio.create_task(self._renew())

    @property
    def held(self) -> bool:
        """False once someone else may have it."""
        return self._now() < self._held_until

    async def release(self) -> None:
        """Gives it up. It never raises."""
        self._renewing.cancel()
        if self.held:
            self._held_until = self._now()
            with suppress(PublishError):
                await asyncio.shield(self._write(_RELEASED))

    async def _renew(self) -> None:
        with suppress(PublishError):
            await asyncio.sleep(_RENEWAL_INTERVAL)
            while (began := self._now()) < self._held_until:
                await asyncio.shield(self._write(_token()))
                if self.held:
                    self._held_until = began + _HELD_FOR
                await asyncio.sleep(_RENEWAL_INTERVAL)


async def claim(tail: AsyncIterator[list[Scanned]], offsets: range, write: _Write, clock: Clock) -> float | None:
    """Returns the time from which the lease is ours, or `None` if someone else has it.

    `tail` follows the topic from its start, and `offsets` are those that the topic had a moment ago.
    """
    values, position = [_RELEASED], offsets.start

    async def read_on() -> None:
        nonlocal position
        for _, offset, record in await anext(tail):
            position = offset + 1
            if record.key() == LEASE_KEY:
                values.append(record.value() or _RELEASED)

    while position < offsets.stop:
        await read_on()
    # Clocks differ between machines, so only a silence that we have watched shows that the holder is dead.
    known, expiry = len(values), clock.now() + _EXPIRES_AFTER
    while values[-1] != _RELEASED:
        if len(values) > known:
            return None
        if clock.now() >= expiry:
            break
        await read_on()
    values.clear()
    token, claimed_at = _token(), clock.now()
    await asyncio.shield(write(token))
    while token not in values:
        await read_on()
    return claimed_at if values[0] == token and clock.now() < claimed_at + _HELD_FOR else None


def _token() -> bytes:
    return secrets.token_hex(8).encode()
