"""Confirmed publishing, from the event loop or from a thread."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any

from redrive.brokers.records import Record
from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Address, name_of
from redrive.codecs import Codec
from redrive.current import PendingPublish, current_try
from redrive.message import HeadersLike, to_bytes, to_pairs
from redrive.telemetry.tracing import spans_if_wanted

_SCHEMA_HEADER = "__value_schema_id"


def make_record(value: Any, key: str | bytes | None, headers: HeadersLike | None, codec: Codec) -> Record:
    """Encodes a value, with its key and headers, as a record to publish."""
    body, format_headers = (None, ()) if value is None else codec.encode(value)
    if not headers:
        return Record(body, to_bytes(key, "A key"), format_headers)
    # A handler may pass on its message's headers, but the schema that they name is that of the old body.
    given = [pair for pair in to_pairs(headers) if pair[0] != _SCHEMA_HEADER or isinstance(value, bytes)]
    return Record(body, to_bytes(key, "A key"), [*format_headers, *given])


class Publisher:
    """The publisher of a running app. It ties each publish to the try that made it."""

    def __init__(self, broker: Broker) -> None:
        self.spans = spans_if_wanted()
        self._broker = broker
        self._loop = asyncio.get_running_loop()
        self._pid = os.getpid()

    def publish(self, destination: Address, record: Record) -> Coroutine[Any, Any, None]:
        """Sends at once, so that a handler which forgets to await the result still loses nothing."""
        if not self._on_loop():
            self._refuse_forked_child()
            raise RuntimeError("publish() works only on the app's event loop. In a plain handler, use publish_sync().")
        publish = self._send(destination, record)
        if (attempt := current_try.get()) is not None:
            attempt.published(publish)
        return _confirmed(publish)

    def publish_sync(self, destination: Address, record: Record) -> None:
        """Sends from another thread, and blocks until the broker confirms."""
        self._refuse_forked_child()
        if self._on_loop():
            raise RuntimeError("publish_sync() would block the app's event loop. Use `await app.publish(...)` here.")

        async def send() -> None:
            await _confirmed(self._send(destination, record))

        asyncio.run_coroutine_threadsafe(send(), self._loop).result()

    def _send(self, destination: Address, record: Record) -> PendingPublish:
        return PendingPublish((self._send_traced if self.spans else self._broker.publish)(destination, record))

    def _send_traced(self, destination: Address, record: Record) -> asyncio.Future[None]:
        spans = self.spans
        assert spans
        span, headers = spans.sending(name_of(destination), record.headers)

        def ended(confirmation: asyncio.Future[None]) -> None:
            if not confirmation.cancelled() and (error := confirmation.exception()):
                spans.fail(span, type(error).__name__)
            span.end()

        confirmation = self._broker.publish(destination, Record(record.body, record.key, headers))
        confirmation.add_done_callback(ended)
        return confirmation

    def _refuse_forked_child(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "A forked child cannot publish, since the app's connection belongs to its parent. "
                "Return the value to the handler, and publish it there."
            )

    def _on_loop(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop
        except RuntimeError:
            return False


async def _confirmed(publish: PendingPublish) -> None:
    confirmation = publish.confirmation
    try:
        # It is shielded, since a whole batch may share the broker's future.
        await (confirmation if confirmation.done() else asyncio.shield(confirmation))
    except Exception:
        publish.seen_by = asyncio.current_task()
        raise
