"""Publishing, on a connection of its own: when RabbitMQ blocks it, acknowledgements still flow."""

import asyncio
import itertools
import secrets
from functools import lru_cache

from redrive.brokers.rabbitmq.confirms import ExchangePublisher
from redrive.brokers.rabbitmq.envelope import TOKEN, bytes_of, record_table
from redrive.brokers.rabbitmq.named_properties import encode_named
from redrive.brokers.rabbitmq.settings import Settings
from redrive.brokers.rabbitmq.topology.layout import route_to
from redrive.brokers.rabbitmq.wire import properties
from redrive.brokers.rabbitmq.wire.frames import PROPERTIES_AT
from redrive.brokers.rabbitmq.wire.properties import read_properties, short, to_field, write_properties, write_table
from redrive.brokers.rabbitmq.wire.recovery import RecoveringConnection
from redrive.brokers.records import Record
from redrive.brokers.shared.confirmations import failed
from redrive.brokers.shared.tasks import cancel_and_wait
from redrive.brokers.subscription import Address
from redrive.clock import Clock
from redrive.errors import PublishTimedOut, Unroutable
from redrive.rabbitmq import Exchange
from redrive.telemetry.health import Health

_TICK = 0.2
_CLOSE_TIMEOUT = 10.0
_CLOSE_POLL_INTERVAL = 0.01
_BLOCKED = "The broker's alarm"
_ID_LENGTH = 29


class Publisher:
    """Encodes records, hands each to its exchange's publisher, and times out those that get no confirm."""

    def __init__(self, settings: Settings, health: Health, clock: Clock, purpose: str = "publishing") -> None:
        self.connection = RecoveringConnection(settings, health, clock, purpose)
        self._wall = clock.wall
        self._options = settings.options
        self._health = health
        self._exchanges: dict[tuple[str, bool], ExchangePublisher] = {}
        # 16 digits for this publisher, a dash and 12 for the message.
        self._ids = map((secrets.token_hex(8).encode() + b"-%012x").__mod__, itertools.count())
        # Counts only the time in which the loop runs, so that a blocked loop times nothing out.
        self._elapsed = 0.0
        self._ticker: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Connects. After a failure it may be called again."""
        await self.connection.open()
        self._ticker = self._ticker or asyncio.create_task(self._tick())

    async def close(self) -> None:
        """Waits a bounded time for outstanding confirms, and disconnects."""
        for _ in range(round(_CLOSE_TIMEOUT / _CLOSE_POLL_INTERVAL)):
            if not (self.can_publish() and any(publisher.busy for publisher in self._exchanges.values())):
                break
            await asyncio.sleep(_CLOSE_POLL_INTERVAL)
        ticker, self._ticker = self._ticker, None
        await cancel_and_wait(ticker)
        while self._exchanges:
            await self._exchanges.popitem()[1].close()
        self._health.clear(_BLOCKED)
        await self.connection.close()

    def can_publish(self) -> bool:
        """Whether it is connected, and not blocked by an alarm."""
        connection = self.connection.current
        return connection is not None and not connection.blocked_by

    @property
    def max_properties_size(self) -> int:
        """The most bytes of properties that a message may have."""
        connection = self.connection.current
        return (connection.max_payload if connection else self._options.frame_max) - PROPERTIES_AT

    def publish(self, destination: Address, record: Record, *, safely: bool = False) -> asyncio.Future[None]:
        """As `Transport.send`. `safely` overrides the options that trade safety for speed."""
        content_type = None
        for name, value in record.headers:
            if name == "content-type" and value is not None and len(value) < 256:
                content_type = value
        persistent = safely or self._options.persistent
        exchange, routing_key, before, after = _template(destination, content_type, persistent)  # type: ignore[arg-type]
        message_id = next(self._ids)
        table = record_table(record)
        encoded = b"".join((before, write_table(table), after, message_id, int(self._wall()).to_bytes(8)))
        if record.properties:
            if "message_id" in record.properties:
                table[TOKEN] = to_field(message_id)
            ours = read_properties(bytes(PROPERTIES_AT) + encoded)
            encoded = write_properties(ours | encode_named(record.properties), table)
        key = routing_key if record.routing_key is None else bytes_of(record.routing_key)
        return self.send(exchange, key, encoded, record.body or b"", message_id, safely or self._options.confirm)

    def send(
        self,
        exchange: str,
        routing_key: str | bytes,
        encoded: bytes,
        body: bytes,
        token: bytes = b"",
        confirm: bool = True,
    ) -> asyncio.Future[None]:
        """Publishes encoded properties and a body. `token` is a part of them that no other message has."""
        if (publisher := self._exchanges.get((exchange, confirm))) is None:
            if self._ticker is None:
                return failed(PublishTimedOut("The message was not sent, since the app has stopped."))
            if len(exchange.encode()) > 255:
                return failed(Unroutable("A name on RabbitMQ has at most 255 bytes. Choose a shorter one."))
            publisher = self._exchanges[exchange, confirm] = ExchangePublisher(
                self.connection, exchange, confirm=confirm
            )
        deadline = self._elapsed + self._options.publish_timeout + _TICK
        return publisher.add(routing_key, encoded, body, token or encoded, deadline)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self._elapsed += _TICK
            connection = self.connection.current
            why = "" if connection else self.connection.outage_text
            if connection and connection.blocked_by:
                why = f"RabbitMQ has blocked publishing: {connection.blocked_by}."
                # Consuming is what clears an alarm, so the app stays ready.
                self._health.report(_BLOCKED, why, "notice")
            else:
                self._health.clear(_BLOCKED)
            for publisher in self._exchanges.values():
                publisher.expire(self._elapsed, why)
            if connection and len(self._exchanges) > connection.channel_max // 2:
                for place in [place for place, publisher in self._exchanges.items() if not publisher.busy]:
                    self._exchanges.pop(place).retire()


@lru_cache(maxsize=1024)
def _template(destination: Address, content_type: bytes | None, persistent: bool) -> tuple[str, str, bytes, bytes]:
    """The route, the properties before the headers, and those between the headers and the message id."""
    content = {properties.CONTENT_TYPE: content_type, properties.CONTENT_ENCODING: None}
    if isinstance(destination, Exchange):
        content[properties.CONTENT_TYPE] = content_type or (destination.content_type or "").encode()
        content[properties.CONTENT_ENCODING] = (destination.content_encoding or "").encode()
    present = {flag: short(value) for flag, value in content.items() if value}
    flags = sum(present) | properties.HEADERS | properties.DELIVERY_MODE | properties.MESSAGE_ID | properties.TIMESTAMP
    mode = properties.PERSISTENT if persistent else properties.TRANSIENT
    return *route_to(destination), flags.to_bytes(2) + b"".join(present.values()), mode + _ID_LENGTH.to_bytes()
