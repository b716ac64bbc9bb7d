"""One queue, for the life of one channel: its deliveries and their acknowledgements."""

import asyncio
from contextlib import suppress

from pika import spec

from redrive.brokers.rabbitmq.consuming.acks import Acks
from redrive.brokers.rabbitmq.formats.envelope import FAILURE, REPLAYED, due_time, unwrap
from redrive.brokers.rabbitmq.formats.failures import read_stamp
from redrive.brokers.rabbitmq.wire.channel import Channel
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import Closed
from redrive.brokers.rabbitmq.wire.frames import Content, tag_and_flag
from redrive.brokers.rabbitmq.wire.inbox import Inbox
from redrive.brokers.rabbitmq.wire.properties import Table, read_table
from redrive.brokers.records import Delivery, Shard

# Settlements within this time go in one batch.
_ACK_DELAY = 0.005


class Session(Shard):
    def __init__(self, queue: str, channel: Channel, prefetch: int, inbox: Inbox, *, retry: bool) -> None:
        super().__init__(queue, retry=retry)
        self.channel = channel
        self.prefetch = prefetch
        self.inbox = inbox
        self.paused = False
        self.auto_ack = False
        self.received = 0
        # By position, in order.
        self.unsettled: dict[int, Delivery] = {}
        self.acks = Acks(channel.number, prefetch)
        self._timer: asyncio.TimerHandle | None = None
        self._unflushed = False
        self._may_count = True

    async def begin(self, connection: Connection) -> None:
        self._may_count = not await connection.refusal(spec.Queue.Declare(queue=self.source, passive=True))
        await self.channel.consume(self.source, self.inbox, self.prefetch, no_ack=self.auto_ack)

    def admit(self, contents: list[Content]) -> tuple[list[Delivery], list[Delivery]]:
        """Returns the deliveries, and those of them that some process has had before."""
        deliveries, redelivered = [], []
        for content in contents:
            tag, again = tag_and_flag(content[0])
            deliveries.append(delivery := self._deliver(content, tag, *read_table(content[1])))
            if again:
                redelivered.append(delivery)
        self.received += len(contents)
        return deliveries, redelivered

    def finish(self, position: int) -> None:
        if self.unsettled.pop(position, None) is not None and not self.auto_ack:
            self.acks.finished.append(position)

    def acknowledge_soon(self) -> None:
        if len(self.acks.finished) * 4 >= self.prefetch:
            self._acknowledge()
        elif self.acks.finished and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_ACK_DELAY, self._acknowledge)

    async def flush(self) -> None:
        self._acknowledge(everything=True)
        if self._unflushed:
            # Acknowledgements have no reply, but a count goes to the queue behind them. A refused count would close
            # the channel, so a user who may not count settles for a call that the channel answers behind them.
            self._unflushed = False
            with suppress(Closed):
                await (self.channel.count(self.source) if self._may_count else self.channel.call(spec.Basic.Qos()))

    async def leave(self, *, clean: bool) -> None:
        await self.flush()

    async def close(self) -> None:
        self.unsettled.clear()
        await self.channel.close()

    def _deliver(self, content: Content, position: int, table: Table, content_type: bytes | None) -> Delivery:
        _, header, raw_body = content
        key, body, headers = unwrap(table, content_type, raw_body, failed=self.retry)
        delivery = self.unsettled[position] = Delivery(
            self, position, key, body, headers, len(header) + len(raw_body), content
        )
        if self.retry:
            delivery.replayed = REPLAYED in table
            if FAILURE in table and (stamp := read_stamp(table)):
                if stamp.route == "retry":
                    delivery.tries, delivery.suspect = stamp.tries, stamp.tries.crashes > 0
                    delivery.due = due_time(table)
                else:  # Someone moved a dead letter here with RabbitMQ's own tools.
                    delivery.replayed = True
        return delivery

    def _acknowledge(self, *, everything: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        if data := self.acks.due(self.unsettled, loop.time(), everything=everything):
            self.channel.send(data)
            self._unflushed = True
        waits = self.acks.waiting and not self.channel.error
        self._timer = loop.call_later(_ACK_DELAY, self._acknowledge) if waits else None
