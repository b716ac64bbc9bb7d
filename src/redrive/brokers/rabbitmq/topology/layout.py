"""The queues, exchanges and bindings that a subscription needs. No I/O."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from redrive.brokers.port import HEARTBEAT_RETENTION, Log
from redrive.brokers.rabbitmq.envelope import KEY
from redrive.brokers.rabbitmq.topology.specs import (
    AT_LEAST_ONCE,
    CONSISTENT_HASH,
    CONSUMER_TIMEOUT,
    DEAD_LETTER_EXCHANGE,
    DEAD_LETTER_KEY,
    HIGH_DELIVERY_LIMIT,
    MAX_LENGTH,
    QUEUE_TYPE,
    SINGLE_ACTIVE,
    YEAR_MS,
    ExchangeSpec,
    QueueSpec,
)
from redrive.brokers.records import LetterKind, Route
from redrive.brokers.subscription import Address, Subscription, name_of
from redrive.errors import ConfigError
from redrive.rabbitmq import Exchange, Queue
from redrive.values import seconds

_JOURNAL = {QUEUE_TYPE: "stream", "x-max-length-bytes": 8_000_000, "x-stream-max-segment-size-bytes": 1_000_000}
_HEARTBEATS = {**_JOURNAL, "x-max-length-bytes": 256_000_000, "x-max-age": f"{HEARTBEAT_RETENTION}s"}
_LOT = {QUEUE_TYPE: "quorum", SINGLE_ACTIVE: True, CONSUMER_TIMEOUT: YEAR_MS, **HIGH_DELIVERY_LIMIT}

# An exchange and a routing key. With no key, a message keeps the one that it was published with.
Target = tuple[str, str | None]


def route_to(destination: Address) -> tuple[str, str]:
    """The exchange and the routing key with which to publish to the destination."""
    if isinstance(destination, Exchange):
        return destination.name, destination.routing_key
    return ("", destination.name) if isinstance(destination, Queue) else (name_of(destination), "")


def stream_for(log: Log, *, required: bool = False) -> QueueSpec:
    """The stream that holds one of redrive's own logs. An app can do without it unless it is `required`."""
    if log.kind == "journal":
        without = None if required else "a message that kills the process is not quarantined"
        return QueueSpec(log.name, "crash evidence and offsets", "stream", _JOURNAL, if_missing=without)
    if log.kind in ("control", "heartbeats"):
        return QueueSpec(
            log.name, log.kind, "stream", _HEARTBEATS if log.kind == "heartbeats" else {QUEUE_TYPE: "stream"}
        )
    without = "only a user who may declare it can replay or discard dead letters"
    return QueueSpec(log.name, "audit trail", "stream", {QUEUE_TYPE: "stream"}, if_missing=without)


def lot_name(owner: str) -> str:
    """The queue that holds the parked messages of a consumer, or of one of its partitions."""
    return f"{owner}.parked"


def partition_name(source: str, number: int) -> str:
    """The queue that is one partition of a source. These names sort in the order of their numbers."""
    return f"{source}.p{number:02}"


class Layout:
    """One subscription's queues and exchanges, and where each kind of failed message goes.

    `with_logs` adds the streams for redrive's own records. `partitions` applies only to a topic or an exchange that is
    read in key order. `source` and `lot` are then not declared, and are only the patterns for each partition's own.
    """

    def __init__(self, subscription: Subscription, *, with_logs: bool, partitions: int | None = None) -> None:
        self.subscription = subscription
        self.queues: list[QueueSpec] = []
        self.exchanges: list[ExchangeSpec] = []
        self._targets: dict[Route, Target] = {}
        # Where to look for dead letters, and the kind of one that does not say.
        self.letter_queues: dict[str, LetterKind] = {}
        # The routes that are taken by rejecting the message, rather than by publishing a copy.
        self.rejects: set[Route] = set()
        source = subscription.source
        topic = source if isinstance(source, Exchange) else subscription.name
        # The source as the app describes it.
        self.requested = source if isinstance(source, Queue) else Queue(subscription.consumer, bind=topic)
        self._add_letter_routes()
        self.source = self._add_source()
        self.retry = self._add_retry()
        self.delays = {delay: self._add_delay(delay) for delay in subscription.delays if delay > 0}
        self.lot = self._add_lot()
        # Every queue that a message may have been read from on its first try.
        # A list, since it is searched for headers' values, which may not be hashable.
        self.source_names = [self.source.name]
        # Each partition has a layout of its own, which differs from this one in its `source`, `lot` and `partition`.
        self.partitions: list[Layout] = []
        self.partition: int | None = None
        if partitions and subscription.order == "key" and not isinstance(source, Queue):
            self._split_source(partitions)
        if with_logs:
            self._add_queue(stream_for(Log.of(subscription, "journal"), required=self.source.type == "stream"))
            audit = stream_for(Log.of(subscription, "audit"))
            self._add_queue(_for_parking(audit) if subscription.parks else audit)

    @property
    def has_one_consumer(self) -> bool:
        """Whether the source is known to be read by one process at a time, even with no parking lot."""
        source = self.source
        return source.type == "stream" or source.exclusive or bool((source.arguments or {}).get(SINGLE_ACTIVE))

    @property
    def parts(self) -> "list[Layout]":
        """The layouts whose sources and lots are really read: those of the partitions, or else this one."""
        return self.partitions or [self]

    @property
    def partitions_exchange(self) -> str:
        """The name of the exchange that sends each key to its partition."""
        return f"{self.subscription.consumer}.partitions"

    @property
    def shortfall_queue(self) -> str:
        """The name of the queue that a process consumes while it has too few partitions."""
        return f"{self.partitions_exchange}.wanted"

    @property
    def members_queue(self) -> QueueSpec:
        """The queue that every process consumes, so that they can be counted.

        It takes the name of the unpartitioned source, and its length limit is the number of partitions. RabbitMQ
        therefore refuses any process that would declare the source in another way, whichever release that runs.
        """
        arguments = {**(self.source.arguments or {}), MAX_LENGTH: len(self.partitions)}
        del arguments[SINGLE_ACTIVE]
        return replace(self.source, purpose="members", arguments=arguments, bindings=())

    def target(self, route: Route, delay: float) -> Target:
        """Where a copy is published. A retry with a delay goes to the queue that holds it for that long."""
        return ("", self.delays[delay].name) if route == "retry" and delay else self._targets[route]

    def _add_letter_routes(self) -> None:
        requested = self.requested
        owners_exchange = requested.arguments.get(DEAD_LETTER_EXCHANGE)
        owners_queue = (
            Queue(requested.dead_letters, declare=False)
            if isinstance(requested.dead_letters, str)
            else requested.dead_letters
        )
        by_reject = owners_queue is not None or owners_exchange is not None
        if by_reject and (requested.type == "stream" or requested.auto_ack):
            what = "auto_ack=True leaves nothing to reject" if requested.auto_ack else "a stream cannot dead-letter"
            raise ConfigError(f"{requested.name}: {what}. Leave out dead_letters= and {DEAD_LETTER_EXCHANGE}.")
        if owners_queue:
            self._add_letter_queue(owners_queue, "error")
        if owners_exchange:
            self._add_exchange(ExchangeSpec(owners_exchange, "dead letters", (), declare=False))
        kind: LetterKind
        for kind, named in (("error", self.subscription.error), ("invalid", self.subscription.invalid)):
            if by_reject and named is None:
                self.rejects.add(kind)
                self._targets[kind] = (
                    route_to(owners_queue)
                    if owners_queue
                    else (owners_exchange or "", requested.arguments.get(DEAD_LETTER_KEY))
                )
                continue
            destination = self.subscription.destination(kind)
            self._targets[kind] = route_to(destination)
            if isinstance(destination, Exchange):
                self._add_exchange(_binding(destination, f"{kind} letters")[0])
            else:
                self._add_letter_queue(_as_queue(destination), kind)

    def _add_letter_queue(self, queue: Queue, kind: LetterKind) -> None:
        _require_durable(queue)
        self.letter_queues.setdefault(queue.name, kind)
        self._add_named(queue, f"{kind} letters", HIGH_DELIVERY_LIMIT if queue.type != "classic" else {})

    def _add_source(self) -> QueueSpec:
        requested = self.requested
        ours: dict[str, Any] = {}
        # A classic queue with a dead-letter exchange follows someone's definition, which others declare too.
        if requested.type != "stream" and not (
            requested.type == "classic" and DEAD_LETTER_EXCHANGE in requested.arguments
        ):
            ours = self._for_consuming(requested)
            if self.subscription.order != "none" and not requested.exclusive:
                ours[SINGLE_ACTIVE] = True
        return self._add_named(requested, "source", ours)

    def _add_retry(self) -> QueueSpec:
        destination = self.subscription.destination("retry")
        if isinstance(destination, Exchange):
            raise ConfigError(f"retry={destination.name!r} is an exchange, which cannot be read. Name a queue.")
        queue = _as_queue(destination)
        _require_durable(queue)
        self._targets["retry"] = "", queue.name
        needed = self.subscription.delays or not isinstance(self.subscription.source, Queue)
        without = None if needed else "dead letters cannot be replayed"
        return self._add_named(queue, "retries and replays", self._for_consuming(queue), without)

    def _add_lot(self) -> QueueSpec:
        without = "the messages behind a failing one stay in the prefetch, and may fill it"
        lot = QueueSpec(lot_name(self.subscription.consumer), "parked messages", "quorum", _LOT, if_missing=without)
        if self.subscription.parks:
            return self._add_queue(_for_parking(lot))
        # A lot would put an end to competing consumers. One that exists is still used, as it may hold messages.
        return self._add_queue(lot) if self.has_one_consumer and self.subscription.order != "none" else lot

    def _split_source(self, count: int) -> None:
        source, lot = self.source, self.lot
        self.queues = [queue for queue in self.queues if queue is not source and queue is not lot]
        by_key = {"hash-header": KEY.decode()}
        exchange = ExchangeSpec(
            self.partitions_exchange, "partitioning", (CONSISTENT_HASH,), arguments=by_key, bindings=source.bindings
        )
        self._add_exchange(exchange)
        for number in range(count):
            part, name = copy.copy(self), partition_name(source.name, number)
            part.partition = number
            # The binding's key is the partition's weight.
            part.source = self._add_queue(replace(source, name=name, purpose="partition", bindings=((exchange, "1"),)))
            # Owning the lot is how a process owns the partition, so even park_for=0 needs it.
            part.lot = self._add_queue(replace(lot, name=lot_name(name), if_missing=None, for_parking=False))
            self.partitions.append(part)
            self.source_names.append(name)
        self._add_queue(self.members_queue)
        self._add_queue(
            QueueSpec(self.shortfall_queue, "members that need partitions", "quorum", {QUEUE_TYPE: "quorum"})
        )

    def _add_delay(self, delay: float) -> QueueSpec:
        milliseconds = math.ceil(round(delay * 1000, 6))
        if milliseconds > YEAR_MS:
            raise ConfigError(f"{self.subscription.name}: RetryLater would wait over a year. Give its Backoff a max.")
        arguments = {
            QUEUE_TYPE: "quorum",
            "x-message-ttl": milliseconds,
            DEAD_LETTER_EXCHANGE: "",
            DEAD_LETTER_KEY: self.retry.name,
        }
        name = f"{self.retry.name}.{milliseconds}ms"
        return self._add_queue(QueueSpec(name, "retry delay", "quorum", arguments | AT_LEAST_ONCE))

    def _for_consuming(self, queue: Queue) -> dict[str, Any]:
        """The arguments that let messages be held through any pause, and catch those that RabbitMQ gives up on."""
        arguments: dict[str, Any] = {CONSUMER_TIMEOUT: YEAR_MS}
        if DEAD_LETTER_EXCHANGE not in queue.arguments:
            arguments[DEAD_LETTER_EXCHANGE], arguments[DEAD_LETTER_KEY] = self._targets["error"]
        return arguments if queue.type == "classic" else arguments | HIGH_DELIVERY_LIMIT | AT_LEAST_ONCE

    def _add_named(
        self, queue: Queue, purpose: str, ours: Mapping[str, Any], if_missing: str | None = None
    ) -> QueueSpec:
        """Adds a queue that the user named. Their arguments override `ours`."""
        theirs = {QUEUE_TYPE: queue.type} if queue.type else {}
        theirs |= _limits(queue) | dict(queue.arguments)
        merged = {QUEUE_TYPE: "quorum", **ours, **theirs} if queue.declare else theirs
        arguments = {name: value for name, value in merged.items() if value is not None}
        bindings = tuple(_binding(bind, purpose, queue.declare, if_missing) for bind in queue.bindings)
        for exchange, _ in bindings:
            self._add_exchange(exchange)
        # A type alone is no full definition of someone else's queue.
        known = queue.declare or set(arguments) - {QUEUE_TYPE}
        # Where failures are rejected from the source, its dead-letter arguments are the way to the error queue itself.
        rejects_errors = queue is self.requested and "error" in self.rejects
        follows_error = queue.declare and DEAD_LETTER_EXCHANGE in ours and not rejects_errors
        spec = QueueSpec(
            queue.name,
            purpose,
            arguments.get(QUEUE_TYPE),
            arguments if known else None,
            bindings,
            queue.durable,
            queue.exclusive,
            queue.declare,
            if_missing,
            follows_error,
            self.subscription.default_name("error"),
        )
        return self._add_queue(spec)

    def _add_queue(self, spec: QueueSpec) -> QueueSpec:
        if len(spec.name.encode()) > 250:
            raise ConfigError(
                f"The queue name {spec.name!r} is too long for RabbitMQ. Shorten the source or the group."
            )
        self.queues.append(spec)
        return spec

    def _add_exchange(self, spec: ExchangeSpec) -> None:
        if spec.name:
            self.exchanges.append(spec)


def _for_parking(queue: QueueSpec) -> QueueSpec:
    return replace(queue, if_missing=None, for_parking=True)


def _as_queue(destination: Address) -> Queue:
    """The destination as a queue. A string names a topic, so its queue gets an exchange of the same name."""
    return destination if isinstance(destination, Queue) else Queue(name_of(destination), bind=name_of(destination))


def _binding(
    bind: str | Exchange, purpose: str, declare: bool = True, if_missing: str | None = None
) -> tuple[ExchangeSpec, str]:
    if isinstance(bind, str):
        return ExchangeSpec(bind, purpose, ("fanout", "topic"), declare, if_missing), "#"
    spec = ExchangeSpec(bind.name, purpose, (bind.type,) if bind.type else (), declare and bind.declare, if_missing)
    return spec, bind.routing_key or ("#" if bind.type in (None, "topic") else "")


def _limits(queue: Queue) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    if queue.ttl is not None and queue.type == "stream":
        limits["x-max-age"] = f"{math.ceil(seconds(queue.ttl, 'ttl'))}s"
    elif queue.ttl is not None:
        limits["x-message-ttl"] = round(seconds(queue.ttl, "ttl") * 1000)
    if queue.max_length is not None:
        if queue.type == "stream":
            raise ConfigError(f"{queue.name}: a stream is limited by size. Give x-max-length-bytes in arguments=.")
        # RabbitMQ's default would drop the oldest message.
        limits |= {MAX_LENGTH: queue.max_length, "x-overflow": "reject-publish"}
    return limits


def _require_durable(queue: Queue) -> None:
    if queue.type == "stream" or queue.exclusive or queue.auto_ack or not queue.durable:
        raise ConfigError(f"{queue.name} is to keep failed messages, so it must be a durable quorum or classic queue.")
