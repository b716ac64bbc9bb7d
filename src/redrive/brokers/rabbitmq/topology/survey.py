"""Compares the broker's queues and exchanges with ours, and declares those that are missing."""

import asyncio
import re
from collections.abc import Sequence

from pika import spec
from pika.amqp_object import Method

from redrive.brokers.port import Findings
from redrive.brokers.rabbitmq.topology.layout import ExchangeSpec, QueueSpec
from redrive.brokers.rabbitmq.topology.plan import declaration_of
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, Closed

_MOST_CHANNELS = 16
_MISMATCH = re.compile(r"inequivalent arg '(?P<name>[^']*)'.*: received (?P<ours>.*) but current is (?P<theirs>.*)")
_VALUE = re.compile(r"(?:the value )?('.*?')(?: of type '\w+')?")


class Survey:
    """One pass over a topology. Raises `Closed` if the connection is lost."""

    def __init__(self, connection: Connection, *, declare: bool) -> None:
        self._connection = connection
        self._declare = declare
        self._channels = asyncio.Semaphore(_MOST_CHANNELS)
        self._faults: list[str] = []
        self._notes: list[str] = []
        self._uncompared: list[str] = []
        self._unbound: list[str] = []
        self._absent: set[str] = set()

    async def run(self, exchanges: Sequence[ExchangeSpec], queues: Sequence[QueueSpec]) -> Findings:
        await asyncio.gather(*map(self._exchange, exchanges))
        await asyncio.gather(*map(self._queue, queues))
        if self._uncompared:
            self._notes.append(f"Could not verify the type and arguments of {', '.join(sorted(self._uncompared))}.")
        if self._unbound:
            self._notes.append(
                f"AMQP cannot show bindings, so those of {', '.join(sorted(self._unbound))} are not verified."
            )
        return Findings(sorted(self._faults), sorted(self._notes))

    async def _exchange(self, exchange: ExchangeSpec) -> None:
        declaration = spec.Exchange.Declare(exchange=exchange.name, type=exchange.type, durable=True)
        absent = await self._refusal(spec.Exchange.Declare(exchange=exchange.name, passive=True))
        if absent and absent.code == NOT_FOUND:
            if not await self._create("exchange", exchange, declaration):
                self._absent.add(exchange.name)
        elif exchange.types:
            refusal = await self._refusal(declaration)
            if refusal and not any(f"current is '{kind}'" in str(refusal) for kind in exchange.types):
                self._differs("exchange", exchange.name, refusal)

    async def _queue(self, queue: QueueSpec) -> None:
        absent = await self._refusal(spec.Queue.Declare(queue=queue.name, passive=True))
        if queue.exclusive and not self._declare:
            return
        if absent and absent.code == NOT_FOUND:
            if not await self._create("queue", queue, declaration_of(queue)):
                return
        elif queue.arguments is None:
            self._uncompared.append(queue.name)
        # Declaring what exists changes nothing, and is the only way to compare it.
        elif refusal := await self._refusal(declaration_of(queue)):
            self._differs("queue", queue.name, refusal)
            if refusal.code != ACCESS_REFUSED:
                return
        if queue.purpose == "source" and queue.name in self._uncompared:
            await self._check_whether_stream(queue)
        await self._bind(queue)

    async def _check_whether_stream(self, queue: QueueSpec) -> None:
        """Every type refuses this consumer: a stream for its lack of a prefetch, and the others for its offset."""
        probe = spec.Basic.Consume(queue=queue.name, arguments={"x-stream-offset": "next"})
        refusal = str(await self._refusal(probe))
        if queue.type != "stream" and "prefetch count is not set" in refusal:
            self._faults.append(f"The queue {queue.name} is a stream. Say so, with Queue(..., type='stream').")
        elif queue.type == "stream" and "invalid arg" in refusal:
            self._faults.append(f"The queue {queue.name} is not a stream. Correct its type=.")

    async def _bind(self, queue: QueueSpec) -> None:
        if queue.bindings and not (self._declare and queue.declare):
            self._unbound.append(queue.name)
            return
        for exchange, key in queue.bindings:
            binding = spec.Queue.Bind(queue=queue.name, exchange=exchange.name, routing_key=key)
            if exchange.name not in self._absent and (refusal := await self._refusal(binding)):
                self._faults.append(
                    f"Could not bind {queue.name} to {exchange.name}: {refusal}. Grant the permission, or have the "
                    "topology applied and run with the option declare=false."
                )

    async def _create(self, kind: str, wanted: QueueSpec | ExchangeSpec, declaration: Method) -> bool:
        problem, way_out = "does not exist", "Run `redrive topology TARGET apply` as a user who may configure it"
        if self._declare and wanted.declare:
            if (refusal := await self._refusal(declaration)) is None:
                return True
            problem = f"does not exist and could not be declared ({refusal})"
            way_out = "Correct its settings" if refusal.code == PRECONDITION_FAILED else way_out
        if wanted.if_missing is None:
            way_out = way_out if wanted.declare else "Check the name and the virtual host, or ask its owner for it"
            self._faults.append(f"The {kind} {wanted.name} {problem}. {way_out}.")
        elif kind == "queue":
            self._notes.append(f"The queue {wanted.name} {problem}, so {wanted.if_missing}.")
        return False

    def _differs(self, kind: str, name: str, refusal: Closed) -> None:
        if refusal.code == ACCESS_REFUSED:
            self._uncompared += [name] if kind == "queue" else []
        elif refusal.code == PRECONDITION_FAILED and (found := _MISMATCH.search(str(refusal))):
            ours, theirs = (_VALUE.sub(r"\1", found[side]).replace("none", "not set") for side in ("ours", "theirs"))
            self._faults.append(
                f"The {kind} {name} differs: {found['name']} is {theirs} on the broker and {ours} in the app. Describe "
                f"it as it is with rabbitmq.{kind.title()}(...), or delete it once it is not in use and apply again."
            )
        else:
            self._faults.append(f"The {kind} {name} cannot be used: {refusal}.")

    async def _refusal(self, method: Method) -> Closed | None:
        try:
            async with self._channels:
                await self._connection.call(method)
        except Closed as error:
            if not error.code or error.node_down:
                raise
            return error
        return None
