"""Compares the broker's queues and exchanges with ours, and declares those that are missing."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from pika import spec
from pika.amqp_object import Method

from redrive.brokers.port import Findings
from redrive.brokers.rabbitmq.topology.comparison import compare, is_earlier_error_route, mismatch_in
from redrive.brokers.rabbitmq.topology.specs import (
    CONSISTENT_HASH,
    DEAD_LETTER_EXCHANGE,
    HIGH_DELIVERY_LIMIT,
    QUEUE_TYPE,
    SINGLE_ACTIVE,
    ExchangeSpec,
    QueueSpec,
)
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, PRECONDITION_FAILED, Closed

_MOST_CHANNELS = 16
_MADE_AFTER_SOURCE = ("partition", "parked messages")
_UNSEEN = "This user may not ask whether these exist: {}."
_UNCOMPARED = "Could not verify the type and arguments of {}."
_UNBOUND = "AMQP cannot show bindings, so those of {} are not verified."
_OR_DO_NOT_PARK = ", or give the consumer park_for=0, so that a dead letter does not hold its key"
_ENABLE_PLUGIN = (
    "The option partitions needs a plug-in that comes with RabbitMQ. Run `rabbitmq-plugins enable "
    "rabbitmq_consistent_hash_exchange` on every node"
)
_FOLLOWS_ORDER = (
    " That argument follows from order=, and is set unless that is None. So either put order= back, or let the app "
    "drain the queue with its earlier order before you delete it. Keep the parked queue, whose messages will still run."
)

_Spec = TypeVar("_Spec", QueueSpec, ExchangeSpec)


class TopologyCheck:
    """One pass over a topology. Raises `Closed` if the connection is lost."""

    def __init__(self, connection: Connection, *, declare: bool) -> None:
        self._connection = connection
        self._declare = declare
        self._channels = asyncio.Semaphore(_MOST_CHANNELS)
        self._faults: list[str] = []
        self._notes: list[str] = []
        # The names that each of these notes lists.
        self._unverified: dict[str, list[str]] = {_UNSEEN: [], _UNCOMPARED: [], _UNBOUND: []}
        self._missing_exchanges: set[str] = set()
        self._is_source_unusable = False

    async def run(self, exchanges: Sequence[ExchangeSpec], queues: Sequence[QueueSpec]) -> Findings:
        """Checks the exchanges, and then the queues with their bindings."""
        await asyncio.gather(*(self._limited(self._check_exchange, exchange) for exchange in exchanges))
        if self._declare and any(it.bindings and it.name in self._missing_exchanges for it in exchanges):
            return Findings(sorted(self._faults))
        # Of processes that disagree about partitions, only one can declare the queue that has the source's name. The
        # others must leave no partition or lot behind, since that one would take it for a leftover.
        await self._check_queues([queue for queue in queues if queue.purpose not in _MADE_AFTER_SOURCE])
        if not (self._declare and self._is_source_unusable):
            await self._check_queues([queue for queue in queues if queue.purpose in _MADE_AFTER_SOURCE])
        await self._bind_partitions(exchanges, queues)
        self._notes += [note.format(", ".join(sorted(names))) for note, names in self._unverified.items() if names]
        return Findings(sorted(self._faults), sorted(self._notes))

    async def _check_queues(self, queues: Sequence[QueueSpec]) -> None:
        await asyncio.gather(*(self._limited(self._check_queue, queue) for queue in queues))

    async def _bind_partitions(self, exchanges: Sequence[ExchangeSpec], queues: Sequence[QueueSpec]) -> None:
        """Binds the partitions one at a time, and lets messages in only when all are bound.

        A key's partition depends on the order of the bindings, and a restart may rebuild them in the order of names.
        """
        partitions = [queue for queue in queues if queue.purpose == "partition"]
        destinations: list[QueueSpec | ExchangeSpec] = [*partitions, *exchanges]
        for destination in destinations:
            if not self._faults:
                await self._bind(destination)

    async def _limited(self, check: Callable[[_Spec], Awaitable[None]], wanted: _Spec) -> None:
        async with self._channels:
            await check(wanted)

    async def _check_exchange(self, exchange: ExchangeSpec) -> None:
        exists = await self._connection.exchange_exists(exchange.name)
        if exists is None:
            self._unverified[_UNSEEN].append(exchange.name)
        elif not exists:
            if not await self._create("exchange", exchange, exchange.declaration()):
                self._missing_exchanges.add(exchange.name)
        elif exchange.types:
            refusal = await self._connection.refusal(exchange.declaration())
            will_do = (mismatch := mismatch_in(refusal)) and mismatch.theirs in exchange.types
            if refusal and refusal.code != ACCESS_REFUSED and not will_do:
                self._report_difference("exchange", exchange.name, refusal)

    async def _check_queue(self, queue: QueueSpec) -> None:
        if queue.exclusive and not self._declare:
            return
        exists = await self._connection.queue_exists(queue.name)
        if exists is None and queue.if_missing:
            self._notes.append(f"This user may not read the queue {queue.name}, so {queue.if_missing}.")
        elif exists is None and queue.for_parking:
            self._faults.append(f"This user may not read the queue {queue.name}. Grant that{_OR_DO_NOT_PARK}.")
        elif exists is None:
            self._unverified[_UNSEEN].append(queue.name)
        elif not await (self._matches(queue) if exists else self._create_queue(queue)):
            self._is_source_unusable |= queue.purpose in ("source", "members")
        elif queue.purpose != "partition":
            await self._bind(queue)

    async def _matches(self, queue: QueueSpec) -> bool:
        """Whether the existing queue will do, as far as can be told."""
        if queue.arguments is not None:
            actual, refusal = await compare(self._connection, queue)
            mismatch = mismatch_in(refusal)
            rerouted = mismatch is not None and is_earlier_error_route(queue, mismatch)
            if refusal and refusal.code != ACCESS_REFUSED and not rerouted:
                self._report_difference("queue", queue.name, refusal)
                return False
            if rerouted or actual != queue:
                await self._keep_earlier_error_queue(actual, None if rerouted else actual.dead_letter_queue)
            if not refusal:
                return True
        self._unverified[_UNCOMPARED].append(queue.name)
        if queue.purpose == "source":
            await self._check_whether_stream(queue)
        return True

    async def _keep_earlier_error_queue(self, queue: QueueSpec, name: str | None) -> None:
        """Keeps and names the error queue that a queue was declared with, since RabbitMQ still dead-letters to it."""
        exchange = (queue.arguments or {}).get(DEAD_LETTER_EXCHANGE)
        # Any other exchange may be someone else's, and a queue of ours would collect all that passes through it.
        if name and self._declare and exchange in ("", queue.default_error_queue):
            await self._restore_error_queue(name, exchange)
        kept = name and await self._connection.queue_exists(name)
        place = f"{name}, which `redrive dlq` also lists" if kept else "that earlier destination, so keep it"
        self._notes.append(
            f"{queue.name} was declared with another error=. What RabbitMQ itself dead-letters from it, such as an "
            f"expired message, still goes to {place}."
        )

    async def _restore_error_queue(self, name: str, exchange: str | None) -> None:
        exchanges = [ExchangeSpec(exchange, "error letters", ("fanout", "topic"))] if exchange else []
        arguments = {QUEUE_TYPE: "quorum", **HIGH_DELIVERY_LIMIT}
        queue = QueueSpec(name, "error letters", "quorum", arguments, tuple((it, "#") for it in exchanges))
        await TopologyCheck(self._connection, declare=True).run(exchanges, [queue])

    async def _check_whether_stream(self, queue: QueueSpec) -> None:
        refusal = str(await self._connection.probe_queue(queue.name))
        if queue.type != "stream" and "prefetch count is not set" in refusal:
            self._faults.append(f"The queue {queue.name} is a stream. Say so, with Queue(..., type='stream').")
        elif queue.type == "stream" and "invalid arg" in refusal:
            self._faults.append(f"The queue {queue.name} is not a stream. Correct its type=.")

    async def _bind(self, destination: QueueSpec | ExchangeSpec) -> None:
        name = destination.name
        if destination.bindings and not (self._declare and destination.declare):
            self._unverified[_UNBOUND].append(name)
            return
        for exchange, key in destination.bindings:
            binding = (
                spec.Queue.Bind(queue=name, exchange=exchange.name, routing_key=key)
                if isinstance(destination, QueueSpec)
                else spec.Exchange.Bind(destination=name, source=exchange.name, routing_key=key)
            )
            if exchange.name not in self._missing_exchanges and (refusal := await self._connection.refusal(binding)):
                self._faults.append(
                    f"Could not bind {name} to {exchange.name}: {refusal}. Grant the permission, or have the "
                    "topology applied and run with the option declare=false."
                )

    async def _create_queue(self, queue: QueueSpec) -> bool:
        return await self._create("queue", queue, queue.declaration(self._connection.server_version))

    async def _create(self, kind: str, wanted: QueueSpec | ExchangeSpec, declaration: Method) -> bool:
        problem, way_out = "does not exist", "Run `redrive topology TARGET apply` as a user who may configure it"
        if self._declare and wanted.declare:
            if (refusal := await self._connection.refusal(declaration)) is None:
                return True
            problem = f"does not exist and could not be declared ({refusal})"
            way_out = "Correct its settings" if refusal.code == PRECONDITION_FAILED else way_out
            way_out = _ENABLE_PLUGIN if f"exchange type '{CONSISTENT_HASH}'" in str(refusal) else way_out
        if wanted.if_missing is None:
            way_out = way_out if wanted.declare else "Check the name and the virtual host, or ask its owner for it"
            way_out += _OR_DO_NOT_PARK if isinstance(wanted, QueueSpec) and wanted.for_parking else ""
            self._faults.append(f"The {kind} {wanted.name} {problem}. {way_out}.")
        elif kind == "queue":
            self._notes.append(f"The queue {wanted.name} {problem}, so {wanted.if_missing}.")
        return False

    def _report_difference(self, kind: str, name: str, refusal: Closed) -> None:
        if (mismatch := mismatch_in(refusal)) and mismatch.complete:
            ours, theirs = ("not set" if value is None else f"'{value}'" for value in (mismatch.ours, mismatch.theirs))
            hint = _FOLLOWS_ORDER if mismatch.argument == SINGLE_ACTIVE else ""
            self._faults.append(
                f"The {kind} {name} differs: {mismatch.argument} is {theirs} on the broker and {ours} in the app. "
                f"Describe it as it is with rabbitmq.{kind.title()}(...), or delete it once it is not in use and "
                f"apply again.{hint}"
            )
        else:
            self._faults.append(f"The {kind} {name} cannot be used: {refusal}.")
