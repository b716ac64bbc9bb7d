"""The queues, exchanges and bindings that a subscription needs. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from redrive.brokers.records import LetterKind, Route
from redrive.brokers.subscription import Address, Subscription, name_of
from redrive.errors import ConfigError
from redrive.rabbitmq import Exchange, Queue
from redrive.values import seconds

DEAD_LETTER_EXCHANGE = "x-dead-letter-exchange"
DEAD_LETTER_KEY = "x-dead-letter-routing-key"
SINGLE_ACTIVE = "x-single-active-consumer"
QUEUE_TYPE = "x-queue-type"

_YEAR_MS = 365 * 86_400_000
# Every return to a queue counts, even in a clean stop. With no limit at all, a returned message goes to the back.
_KEEP_RETURNS = {"x-delivery-limit": 1_000_000_000}
_KEEP_DEAD_LETTERS = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
_JOURNAL = {QUEUE_TYPE: "stream", "x-max-length-bytes": 8_000_000, "x-stream-max-segment-size-bytes": 1_000_000}

# An exchange and a routing key. With no key, a message keeps the one that it was published with.
Target = tuple[str, str | None]


@dataclass(frozen=True, slots=True)
class ExchangeSpec:
    name: str
    purpose: str
    # With none, any will do.
    types: tuple[str, ...]
    declare: bool = True
    if_missing: str | None = None

    @property
    def type(self) -> str:
        """The one to declare."""
        return self.types[0] if self.types else "topic"


@dataclass(frozen=True, slots=True)
class QueueSpec:
    name: str
    purpose: str
    type: str | None
    # `None` where its owner's are unknown.
    arguments: Mapping[str, Any] | None
    # Each exchange, with the binding's key.
    bindings: tuple[tuple[ExchangeSpec, str], ...] = ()
    durable: bool = True
    exclusive: bool = False
    declare: bool = True
    # What is given up without it. With `None`, the app cannot start.
    if_missing: str | None = None

    @property
    def keeps_rejects(self) -> bool:
        """Whether RabbitMQ holds a rejected message until its dead-letter queue has confirmed it."""
        arguments = self.arguments or {}
        return DEAD_LETTER_EXCHANGE in arguments and all(arguments.get(k) == v for k, v in _KEEP_DEAD_LETTERS.items())


def route_to(destination: Address) -> tuple[str, str]:
    """The exchange and the routing key."""
    if isinstance(destination, Exchange):
        return destination.name, destination.routing_key
    return ("", destination.name) if isinstance(destination, Queue) else (name_of(destination), "")


class Layout:
    def __init__(self, subscription: Subscription) -> None:
        self.subscription = subscription
        self.queues: list[QueueSpec] = []
        self.exchanges: list[ExchangeSpec] = []
        self.targets: dict[Route, Target] = {}
        # Where to look for dead letters, and the kind of one that does not say.
        self.letter_queues: dict[str, LetterKind] = {}
        # The routes that are taken by rejecting the message, rather than by publishing a copy.
        self.rejects: set[Route] = set()
        self._stem = f"{subscription.name}.{subscription.group}"
        source = subscription.source
        topic = source if isinstance(source, Exchange) else subscription.name
        self.given = source if isinstance(source, Queue) else Queue(self._stem, bind=topic)
        self._add_letter_routes()
        self.source = self._add_source()
        self.retry = self._add_retry()
        self.delays = {delay: self._add_delay(delay) for delay in subscription.delays if delay > 0}
        without = None if self.source.type == "stream" else "a message that kills the process is not quarantined"
        self.journal = self._keep(
            QueueSpec(f"{self._stem}.journal", "crash evidence and offsets", "stream", _JOURNAL, if_missing=without)
        )
        without = "only a user who may declare it can replay or discard dead letters"
        self._keep(QueueSpec(subscription.audit, "audit trail", "stream", {QUEUE_TYPE: "stream"}, if_missing=without))

    def _add_letter_routes(self) -> None:
        given = self.given
        owners_exchange = given.arguments.get(DEAD_LETTER_EXCHANGE)
        owners_queue = (
            Queue(given.dead_letters, declare=False) if isinstance(given.dead_letters, str) else given.dead_letters
        )
        by_reject = owners_queue is not None or owners_exchange is not None
        if by_reject and (given.type == "stream" or given.auto_ack):
            what = "auto_ack=True leaves nothing to reject" if given.auto_ack else "a stream cannot dead-letter"
            raise ConfigError(f"{given.name}: {what}. Leave out dead_letters= and {DEAD_LETTER_EXCHANGE}.")
        if owners_queue:
            self._add_letter_queue(owners_queue, "error")
        if owners_exchange:
            self._add_exchange(ExchangeSpec(owners_exchange, "dead letters", (), declare=False))
        kind: LetterKind
        for kind, named in (("error", self.subscription.error), ("invalid", self.subscription.invalid)):
            if by_reject and named is None:
                self.rejects.add(kind)
                self.targets[kind] = (
                    route_to(owners_queue)
                    if owners_queue
                    else (owners_exchange or "", given.arguments.get(DEAD_LETTER_KEY))
                )
                continue
            destination = self.subscription.destination(kind)
            self.targets[kind] = route_to(destination)
            if isinstance(destination, Exchange):
                self._add_exchange(_binding(destination, f"{kind} letters")[0])
            else:
                self._add_letter_queue(_as_queue(destination), kind)

    def _add_letter_queue(self, queue: Queue, kind: LetterKind) -> None:
        _refuse_unfit(queue)
        self.letter_queues.setdefault(queue.name, kind)
        self._add(queue, f"{kind} letters", _KEEP_RETURNS if queue.type != "classic" else {})

    def _add_source(self) -> QueueSpec:
        given = self.given
        ours: dict[str, Any] = {}
        # A classic queue with a dead-letter exchange follows someone's definition, which others declare too.
        if given.type != "stream" and not (given.type == "classic" and DEAD_LETTER_EXCHANGE in given.arguments):
            ours = self._for_consuming(given)
            if self.subscription.order != "none" and not given.exclusive:
                ours[SINGLE_ACTIVE] = True
        return self._add(given, "source", ours)

    def _add_retry(self) -> QueueSpec:
        destination = self.subscription.destination("retry")
        if isinstance(destination, Exchange):
            raise ConfigError(f"retry={destination.name!r} is an exchange, which cannot be read. Name a queue.")
        queue = _as_queue(destination)
        _refuse_unfit(queue)
        self.targets["retry"] = "", queue.name
        needed = self.subscription.delays or not isinstance(self.subscription.source, Queue)
        without = None if needed else "dead letters cannot be replayed"
        return self._add(queue, "retries and replays", self._for_consuming(queue), without)

    def _add_delay(self, delay: float) -> QueueSpec:
        milliseconds = math.ceil(round(delay * 1000, 6))
        if milliseconds > _YEAR_MS:
            raise ConfigError(f"{self.subscription.name}: RetryLater would wait over a year. Give its Backoff a max.")
        arguments = {
            QUEUE_TYPE: "quorum",
            "x-message-ttl": milliseconds,
            DEAD_LETTER_EXCHANGE: "",
            DEAD_LETTER_KEY: self.retry.name,
        }
        name = f"{self.retry.name}.{milliseconds}ms"
        return self._keep(QueueSpec(name, "retry delay", "quorum", arguments | _KEEP_DEAD_LETTERS))

    def _for_consuming(self, queue: Queue) -> dict[str, Any]:
        """Lets messages be held through any pause, and catches those that RabbitMQ itself gives up on."""
        arguments: dict[str, Any] = {"x-consumer-timeout": _YEAR_MS}
        if DEAD_LETTER_EXCHANGE not in queue.arguments:
            arguments[DEAD_LETTER_EXCHANGE], arguments[DEAD_LETTER_KEY] = self.targets["error"]
        return arguments if queue.type == "classic" else arguments | _KEEP_RETURNS | _KEEP_DEAD_LETTERS

    def _add(self, queue: Queue, purpose: str, ours: Mapping[str, Any], if_missing: str | None = None) -> QueueSpec:
        theirs = {QUEUE_TYPE: queue.type} if queue.type else {}
        theirs |= _limits(queue) | dict(queue.arguments)
        merged = {QUEUE_TYPE: "quorum", **ours, **theirs} if queue.declare else theirs
        arguments = {name: value for name, value in merged.items() if value is not None}
        bindings = tuple(_binding(bind, purpose, queue.declare, if_missing) for bind in queue.bindings)
        for exchange, _ in bindings:
            self._add_exchange(exchange)
        # A type alone is no full definition of someone else's queue.
        known = queue.declare or set(arguments) - {QUEUE_TYPE}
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
        )
        return self._keep(spec)

    def _keep(self, spec: QueueSpec) -> QueueSpec:
        if len(spec.name.encode()) > 250:
            raise ConfigError(
                f"The queue name {spec.name!r} is too long for RabbitMQ. Shorten the source or the group."
            )
        self.queues.append(spec)
        return spec

    def _add_exchange(self, spec: ExchangeSpec) -> None:
        if spec.name:
            self.exchanges.append(spec)


def _as_queue(destination: Address) -> Queue:
    """A string names a topic, so the queue gets an exchange of its name through which anyone can publish."""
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
        limits |= {"x-max-length": queue.max_length, "x-overflow": "reject-publish"}
    return limits


def _refuse_unfit(queue: Queue) -> None:
    if queue.type == "stream" or queue.exclusive or queue.auto_ack or not queue.durable:
        raise ConfigError(f"{queue.name} is to keep failed messages, so it must be a durable quorum or classic queue.")
