"""Confirmed publishing, from the event loop or from a thread."""

import asyncio
import copy
import os
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar, Unpack

from msgspec.structs import replace

from redrive.brokers.amqp_properties import checked_properties, checked_short_string
from redrive.brokers.records import Record
from redrive.brokers.shared.broker import Broker
from redrive.brokers.shared.delays import checked_delay
from redrive.brokers.subscription import Address, checked_destination, name_of
from redrive.codecs import Codec, Json
from redrive.codecs.registry.frames import SCHEMA_HEADER
from redrive.codecs.waiting import LookupPending, after_lookups_sync
from redrive.current import CurrentTry, PendingPublish, current_try, running_loop
from redrive.deferred_publishes import defer, has_line, last_in_line
from redrive.errors import ConfigError
from redrive.message import HeadersLike, to_bytes, to_pairs
from redrive.telemetry.tracing import spans_if_wanted
from redrive.values import Duration

if TYPE_CHECKING:
    from redrive.telemetry.spans import Spans

_Confirmation = TypeVar("_Confirmation", bound=asyncio.Future[None] | Future[None])
_JSON = Json()


class PublishOptions(TypedDict, total=False):
    """The keyword arguments of `publish` and `publish_sync`."""

    key: str | bytes | None
    headers: HeadersLike | None
    # The default is JSON.
    codec: Codec
    # How long consumers wait before they handle the message.
    delay: Duration | None
    # These two are AMQP's. Other brokers refuse them.
    routing_key: str | None
    properties: Mapping[str, Any] | None


_OPTIONS = PublishOptions.__optional_keys__


def make_record(destination: Address, value: Any, **options: Unpack[PublishOptions]) -> Record:
    """Encodes a value, with its key and the rest of its envelope, as a record to publish."""
    if not _OPTIONS.issuperset(options):
        raise TypeError(f"Unknown argument {min(options.keys() - _OPTIONS)!r}: use {', '.join(sorted(_OPTIONS))}.")
    body, headers = (None, ()) if value is None else options.get("codec", _JSON).encode(value)
    record = Record(body, to_bytes(options.get("key"), "A key"), headers)
    if given := options.get("headers"):
        # A handler may pass on its message's headers, but the schema that they name is that of the old body.
        kept = [pair for pair in to_pairs(given) if pair[0] != SCHEMA_HEADER or isinstance(value, bytes)]
        record.headers = [*headers, *kept]
    if (delay := options.get("delay")) is not None:
        record.delay = checked_delay(delay)
    if (routing_key := options.get("routing_key")) is not None:
        if not isinstance(destination, str) and not hasattr(destination, "routing_key"):
            raise ConfigError("A Queue is reached by its name, so it takes no routing_key=. Publish to an exchange.")
        record.routing_key = checked_short_string(routing_key, "routing_key")
    if (properties := options.get("properties")) is not None:
        record.properties = checked_properties(properties)
        if "content_type" in record.properties:
            # Consumers see that property as this header, unless the message has the header too.
            record.headers = [pair for pair in record.headers if pair[0] != "content-type"]
    return record


class Sends(Protocol):
    """What takes an encoded record to a broker."""

    def publish(self, destination: Address, record: Record) -> Coroutine[Any, Any, None]:
        """Sends at once, and returns what to await for the confirmation."""

    def publish_sync(self, destination: Address, record: Record) -> None:
        """Sends, and blocks until the broker confirms."""


class Publishes:
    """The publishing methods that `App` and `Publisher` share."""

    def publish(self, destination: Address, value: Any, **options: Unpack[PublishOptions]) -> Coroutine[Any, Any, None]:
        """Publishes a message. Await the result: it returns once the message is durable, or raises a `PublishError`.

        Messages go out in the order of the calls, so many can be in flight. `bytes`, `str` and `None` go as they are.
        Other values go as JSON, unless `codec` is given. Consumers handle the messages of one `key` in order.
        """
        try:
            record = make_record(checked_destination(destination), value, **options)
        except LookupPending:
            # The value is encoded later, by when the caller may have changed it.
            options["headers"] = to_pairs(options.get("headers") or ())
            encode = partial(make_record, destination, copy.deepcopy(value), **options)
            return _confirmed(defer(self, encode, partial(self._sender().publish, destination)))
        if last_in_line and has_line(self):
            return _confirmed(defer(self, lambda: record, partial(self._sender().publish, destination)))
        return self._sender().publish(destination, record)

    def publish_sync(self, destination: Address, value: Any, **options: Unpack[PublishOptions]) -> None:
        """Publishes from a plain handler or any other thread, and blocks until the message is confirmed."""
        record = after_lookups_sync(lambda: make_record(checked_destination(destination), value, **options))
        self._sender().publish_sync(destination, record)

    def _sender(self) -> Sends:
        raise NotImplementedError


class Sender:
    """The way to an open broker from its event loop and from threads. It ties each publish to the try that made it."""

    def __init__(self, broker: Broker) -> None:
        self.spans = spans_if_wanted(broker.transport.name)
        self._broker = broker
        self._loop = asyncio.get_running_loop()
        self._pid = os.getpid()

    def publish(self, destination: Address, record: Record) -> Coroutine[Any, Any, None]:
        """Sends at once, so that a handler which forgets to await the result still loses nothing."""
        if running_loop() is not self._loop:
            self._refuse_forked_child()
            raise RuntimeError("publish() works only on the app's event loop. In a plain handler, use publish_sync().")
        return tied_to(current_try.get(), self._send(destination, record))

    def publish_sync(self, destination: Address, record: Record) -> None:
        """Sends from another thread, and blocks until the broker confirms."""
        self._refuse_forked_child()
        if running_loop() is self._loop:
            raise RuntimeError("publish_sync() would block the app's event loop. Use `await app.publish(...)` here.")

        async def send() -> None:
            await tied_to(None, self._send(destination, record))

        asyncio.run_coroutine_threadsafe(send(), self._loop).result()

    def _send(self, destination: Address, record: Record) -> asyncio.Future[None]:
        if self.spans:
            return send_traced(self.spans, self._broker.publish, destination, record)
        return self._broker.publish(destination, record)

    def _refuse_forked_child(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "A forked child cannot publish, since the app's connection belongs to its parent. "
                "Return the value to the handler, and publish it there."
            )


def send_traced(
    spans: "Spans", send: Callable[[Address, Record], _Confirmation], destination: Address, record: Record
) -> _Confirmation:
    """Calls `send` within a span that ends with the confirmation, and whose context the record carries."""
    span, headers = spans.sending(name_of(destination), record.headers, record.routing_key)

    def end(error: BaseException | None) -> None:
        if error:
            spans.fail(span, type(error).__name__)
        span.end()

    try:
        confirmation = send(destination, replace(record, headers=headers))
    except ConfigError as error:
        end(error)
        raise
    confirmation.add_done_callback(lambda ended: end(None if ended.cancelled() else ended.exception()))
    return confirmation


def tied_to(attempt: CurrentTry | None, confirmation: asyncio.Future[None]) -> Coroutine[Any, Any, None]:
    """Keeps the try's message from being settled before the confirmation, and returns what the caller awaits."""
    publish = PendingPublish(confirmation)
    if attempt is not None:
        attempt.published(publish)
    return _confirmed(publish)


async def _confirmed(publish: PendingPublish) -> None:
    confirmation = publish.confirmation
    try:
        # It is shielded, since a whole batch may share the broker's future.
        await (confirmation if confirmation.done() else asyncio.shield(confirmation))
    except Exception:
        publish.seen_by = asyncio.current_task()
        raise
