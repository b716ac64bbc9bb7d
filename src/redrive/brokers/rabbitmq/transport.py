"""The broker port, on RabbitMQ."""

from asyncio import Future, gather
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from pika import spec

from redrive.brokers.port import (
    Capabilities,
    Findings,
    Lag,
    Listener,
    Log,
    Receiver,
    Resource,
    Transport,
    TransportSettings,
)
from redrive.brokers.rabbitmq.failures import read_letter, replay_properties
from redrive.brokers.rabbitmq.forwarder import Forwarder
from redrive.brokers.rabbitmq.joining import Joiner
from redrive.brokers.rabbitmq.letters import LetterQueues
from redrive.brokers.rabbitmq.parking.reading import read_lot
from redrive.brokers.rabbitmq.partitions.receiver import PartitionsReceiver
from redrive.brokers.rabbitmq.publisher import Publisher
from redrive.brokers.rabbitmq.seeking import seek
from redrive.brokers.rabbitmq.settings import Settings
from redrive.brokers.rabbitmq.store import StreamStore
from redrive.brokers.rabbitmq.topology.caveats import option_caveats, source_caveats
from redrive.brokers.rabbitmq.topology.check import TopologyCheck
from redrive.brokers.rabbitmq.topology.layout import Layout, stream_for
from redrive.brokers.rabbitmq.topology.partitioning import find_other_partitioning
from redrive.brokers.rabbitmq.topology.plan import Topology
from redrive.brokers.rabbitmq.topology.specs import QueueSpec
from redrive.brokers.rabbitmq.wire.errors import Closed, port_errors
from redrive.brokers.rabbitmq.wire.recovery import RecoveringConnection
from redrive.brokers.records import Delivery, FailureRecord, LetterContent, RawLetter, Record
from redrive.brokers.seeking import Seek
from redrive.brokers.shared.crash_journal import Journal
from redrive.brokers.shared.parking.reading import few_at_a_time
from redrive.brokers.shared.tasks import gather_all
from redrive.brokers.subscription import Address, Subscription
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

_NO_STREAMS = "it would keep them in streams, and Amazon MQ warns that creating a stream loses data"


class RabbitTransport(Transport):
    """One process's connections to RabbitMQ: to consume and ask, to publish, and for orders and heartbeats."""

    name = "rabbitmq"

    def __init__(self, settings: TransportSettings) -> None:
        self._settings = settings
        self._server = server = Settings(settings.url, settings.options)
        self._connection = RecoveringConnection(server, settings.health, settings.clock, "consuming")
        self._publisher = Publisher(server, settings.health, settings.clock)
        self._forwarder = Forwarder(self._connection, self._publisher, settings.health)
        # Its troubles are no part of the app's health. Those who use it report them.
        self._fleet = Publisher(server, Health(lambda _: None), settings.clock, "orders and heartbeats")
        self._streams = StreamStore(self._connection, self._publisher, self._fleet)
        self._layouts: dict[Subscription, Layout] = {}
        self._letter_queues: dict[Subscription, LetterQueues] = {}
        # By the subscription and the name of the queue that is read.
        self._joiners: dict[tuple[Subscription, str], Joiner] = {}
        # By the consumer's name.
        self._partition_receivers: dict[str, PartitionsReceiver] = {}
        self._partitions_checked: set[Subscription] = set()
        self.store = None if settings.state or server.is_amazon_mq else self._streams
        self.capabilities = Capabilities(
            shares_keys=bool(server.options.partitions),
            keeps_tries=False,
            typed_addresses=True,
            amqp_envelope=True,
            rewinds=True,
            no_store_because=_NO_STREAMS if server.is_amazon_mq else None,
        )

    async def open(self) -> None:
        await self._connection.open()
        await self._publisher.open()

    async def close(self) -> None:
        await gather(self._publisher.close(), self._fleet.close())
        await self._connection.close()

    def plan(self, subscriptions: Sequence[Subscription]) -> list[Resource]:
        return self._topology(subscriptions).resources()

    def definitions(self, subscriptions: Sequence[Subscription], logs: Sequence[Log] = ()) -> dict[str, Any]:
        """The plan as RabbitMQ's definitions JSON, for an operator to import. Does no I/O."""
        topology = self._topology(subscriptions)
        topology.queues += map(stream_for, logs)
        return topology.definitions(self._server.virtual_host)

    async def ensure(self, subscriptions: Sequence[Subscription], *, create: bool) -> Findings:
        topology, options = self._topology(subscriptions), self._server.options
        check = TopologyCheck(self._connection.require(), declare=create and options.declare)
        try:
            if faults := list(filter(None, await gather_all(map(self._find_other_partitioning, subscriptions)))):
                return Findings(faults)
            found = await check.run(topology.exchanges, topology.queues)
        except Closed as error:
            # RabbitMQ refuses these by closing the connection: from 4.3 by default, and before that if told to.
            if "transient_nonexcl_queues" in str(error):
                names = ", ".join(queue.name for queue in topology.queues if not (queue.durable or queue.exclusive))
                raise ConfigError(
                    f"{names}: this RabbitMQ allows durable=False only with exclusive=True. Leave durable=False out, "
                    "and give ttl= if old messages should not be handled."
                ) from None
            raise BrokerUnreachable(f"RabbitMQ could not check the topology: {error}.") from None
        caveats = [caveat for each in subscriptions for caveat in source_caveats(self._layout(each), options)]
        return Findings(found.faults, [*option_caveats(options), *caveats, *found.notes])

    async def lag(self, subscription: Subscription, *, ages: bool) -> Lag:
        # AMQP tells neither a message's age nor what consumers hold. A stream counts what it retains, read or not.
        layout, count = self._layout(subscription), 0
        with port_errors("count the waiting messages"):
            await self._require_same_partitioning(subscription)
            async with self._connection.require().spare_channel() as channel:
                for queue in (*(part.source for part in layout.parts), *layout.delays.values(), layout.retry):
                    if queue.type != "stream" and await self._is_usable(queue):
                        count += await channel.count(queue.name)
        # A partition that is changing hands may have parked messages to run, so the group is not yet idle.
        if not ages and (receiver := self._partition_receivers.get(subscription.consumer)):
            count = count or int(receiver.is_rebalancing)
        return Lag(count, waiting_only=True)

    async def has_consumer(self, subscription: Subscription) -> bool:
        queue = self._layout(subscription).retry.name
        with port_errors(f"ask about {queue}"):
            found = await self._connection.require().call(spec.Queue.Declare(queue=queue, passive=True))
        return bool(found.consumer_count)

    def send(self, destination: Address, record: Record) -> Future[None]:
        return self._publisher.publish(destination, record)

    def forward(
        self,
        subscription: Subscription,
        message: Delivery | RawLetter,
        record: FailureRecord,
        body: bytes | None = None,
    ) -> Future[None]:
        layout = self._layout(subscription)
        if isinstance(message, Delivery):
            return self._forwarder.forward(layout, message, record)
        content = message.raw.content
        properties = replay_properties(content, message.raw.fields, record, layout, edited=body is not None)
        return self._publisher.send("", layout.retry.name, properties, content[2] if body is None else body)

    async def receive(
        self, subscription: Subscription, listener: Listener, *, retries: bool, previous: Receiver | None
    ) -> Receiver | None:
        layout = self._layout(subscription)
        queue = layout.retry if retries else layout.source
        with port_errors(f"consume {queue.name}"):
            if previous and not retries:
                # The queues may have been made anew, in another number, while this process was out of touch.
                self._partitions_checked.discard(subscription)
                await self._require_same_partitioning(subscription)
                if layout.partitions and self._settings.declare:
                    await self.ensure([subscription], create=True)
            if layout.partitions and not retries:
                return await self._share_partitions(layout, listener)
            if previous is None:
                if not await self._is_usable(queue):
                    return None
                self._joiners[subscription, queue.name] = await self._new_joiner(layout, retries=retries)
            joiner = self._joiners[subscription, queue.name]
            return await joiner.join(self._connection.require(), listener, again=previous is not None)

    def scan(self, subscription: Subscription, ids: Collection[str] | None) -> AsyncGenerator[Sequence[RawLetter]]:
        queues = LetterQueues(self._layout(subscription), self._connection, self._publisher, self._settings.health)
        return self._letter_queues.setdefault(subscription, queues).scan()

    def read(self, subscription: Subscription, letter: RawLetter) -> LetterContent:
        return read_letter(letter.raw.content, self._layout(subscription))

    def seek(self, subscription: Subscription, to: float, *, exclusive: bool) -> AbstractAsyncContextManager[Seek]:
        store = self._settings.state or self._streams
        return seek(self._connection, store, self._settings, self._layout(subscription), to, exclusive=exclusive)

    async def read_lots(
        self, subscription: Subscription, wanted: Collection[bytes] = ()
    ) -> AsyncGenerator[Mapping[bytes, bytes]]:
        layout = self._layout(subscription)
        if self._server.options.partitions and not layout.partitions:
            # What was parked under key order is still in the partitions' lots after order= has changed.
            keyed = self._layout(replace(subscription, order="key"))
            with port_errors(f"look for the partitions of {subscription.consumer}"):
                if await self._connection.require().queue_exists(keyed.parts[0].lot.name):
                    layout = keyed

        async def read(parts: Sequence[Layout]) -> list[Mapping[bytes, bytes]]:
            return [lot for lot in await gather_all(self._read_lot(part, wanted) for part in parts) if lot is not None]

        async for lot in few_at_a_time(layout.parts, read):
            yield lot

    async def delete(self, subscription: Subscription, letters: Sequence[RawLetter]) -> None:
        await self._letter_queues[subscription].delete(letters)

    def _layout(self, subscription: Subscription) -> Layout:
        if (layout := self._layouts.get(subscription)) is None:
            layout = Layout(subscription, with_logs=self.store is not None, partitions=self._server.options.partitions)
            self._layouts[subscription] = layout
        return layout

    async def _read_lot(self, layout: Layout, wanted: Collection[bytes]) -> Mapping[bytes, bytes] | None:
        subscription, name = layout.subscription, layout.lot.name
        joiner = self._joiners.get((subscription, layout.source.name))
        if joiner and (lot := joiner.lot) and lot.log.loaded.is_set() and not lot.running.done():
            return await lot.read(wanted)
        with port_errors(f"read {name}"):
            if not layout.partition:
                await self._require_same_partitioning(subscription)
            exists = await self._connection.require().queue_exists(name)
            if exists is False or (exists is None and not subscription.parks):
                return None
            return await read_lot(self._connection, self._publisher, name, wanted)

    async def _find_other_partitioning(self, subscription: Subscription) -> str | None:
        fault = await find_other_partitioning(self._connection.require(), self._layout(subscription))
        if not fault:
            self._partitions_checked.add(subscription)
        return fault

    async def _require_same_partitioning(self, subscription: Subscription) -> None:
        """Raises `ConfigError` rather than count or consume the wrong queues."""
        if subscription not in self._partitions_checked and (
            fault := await self._find_other_partitioning(subscription)
        ):
            raise ConfigError(fault)

    async def _share_partitions(self, layout: Layout, listener: Listener) -> Receiver:
        subscription, connection = layout.subscription, self._connection.require()
        joiners = []
        for part in layout.partitions:
            if (key := (subscription, part.source.name)) not in self._joiners:
                self._joiners[key] = await self._new_joiner(part, retries=False)
            joiners.append(self._joiners[key])
        channel = await connection.channel()
        receiver = PartitionsReceiver(layout, joiners, connection, channel, listener, self._settings.clock)
        self._partition_receivers[subscription.consumer] = receiver
        await receiver.start()
        return receiver

    def _topology(self, subscriptions: Sequence[Subscription]) -> Topology:
        version = tuple(map(int, self._server.options.server_version.split(".")))
        topology = Topology([self._layout(subscription) for subscription in subscriptions], version)
        for queue in topology.queues:
            if self._server.is_amazon_mq and queue.type == "stream" and queue.declare:
                raise ConfigError(
                    f"{queue.name} is a stream, and Amazon MQ warns that creating one loses data. Use a quorum queue."
                )
        return topology

    async def _new_joiner(self, layout: Layout, *, retries: bool) -> Joiner:
        settings, log = self._settings, Log.of(layout.subscription, "journal")
        if settings.state:
            journal = Journal(settings.state, log, settings)
        else:
            is_usable = await self._is_usable(stream_for(log, required=layout.source.type == "stream"))
            journal = Journal(self.store if is_usable else None, log, settings, self._publisher.can_publish)
        earlier_store = self._streams if settings.state else None
        read = partial(read_lot, self._connection, self._publisher)
        options = self._server.options
        return Joiner(layout, settings, options, self._publisher, journal, earlier_store, read, retries=retries)

    async def _is_usable(self, queue: QueueSpec) -> bool:
        """False for a queue that the app can do without, and that is missing or hidden from this user."""
        return queue.if_missing is None or bool(await self._connection.require().queue_exists(queue.name))
