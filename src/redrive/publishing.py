"""Confirmed publishing, from the event loop or from a thread."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from redrive.brokers.port import Broker
from redrive.brokers.records import Record
from redrive.brokers.subscription import Address
from redrive.codecs import Codec
from redrive.current import Try, current_try
from redrive.message import HeadersLike, to_bytes, to_pairs


def make_record(value: Any, key: str | bytes | None, headers: HeadersLike | None, codec: Codec) -> Record:
    body, format_headers = (None, ()) if value is None else codec.encode(value)
    return Record(body, to_bytes(key, "A key"), [*format_headers, *to_pairs(headers)] if headers else format_headers)


class Publisher:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._loop = asyncio.get_running_loop()

    def publish(self, destination: Address, record: Record) -> Coroutine[Any, Any, None]:
        """Sends at once, so that a handler which forgets to await the result still loses nothing."""
        if not self._on_loop():
            raise RuntimeError("publish() works only on the app's event loop. In a plain handler, use publish_sync().")
        confirmation = self._broker.publish(destination, record)
        attempt = current_try.get()
        if attempt is not None and attempt.running:
            attempt.publishes.append(confirmation)
        return _confirmed(confirmation, attempt)

    def publish_sync(self, destination: Address, record: Record) -> None:
        if self._on_loop():
            raise RuntimeError("publish_sync() would block the app's event loop. Use `await app.publish(...)` here.")

        async def send() -> None:
            await _confirmed(self._broker.publish(destination, record), None)

        asyncio.run_coroutine_threadsafe(send(), self._loop).result()

    def _on_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False


async def _confirmed(confirmation: asyncio.Future[None], attempt: Try | None) -> None:
    try:
        # Shielded, since a whole batch may share the broker's future.
        await (confirmation if confirmation.done() else asyncio.shield(confirmation))
    finally:
        # The handler itself has now seen the outcome, and a failure is its to deal with.
        seen = attempt is not None and confirmation.done() and asyncio.current_task() is attempt.task
        if seen and attempt is not None and confirmation in attempt.publishes:
            attempt.publishes.remove(confirmation)
