"""All that an app's layouts need, in the forms that `redrive topology print` writes. No I/O."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pika.exceptions import AMQPError

from redrive.brokers.port import Resource
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.topology.specs import ExchangeSpec, QueueSpec
from redrive.errors import ConfigError

_Spec = TypeVar("_Spec", QueueSpec, ExchangeSpec)


class Topology:
    """The queues and exchanges of several layouts, each listed once."""

    def __init__(self, layouts: Sequence[Layout], server_version: tuple[int, ...]) -> None:
        _refuse_shared_queues(layouts)
        self._server_version = server_version
        self.exchanges = _unique([exchange for layout in layouts for exchange in layout.exchanges])
        self.queues = _unique([queue for layout in layouts for queue in layout.queues])
        for queue in self.queues:
            try:
                queue.declaration(server_version).encode()
            except (AMQPError, TypeError, ValueError):
                raise ConfigError(f"{queue.name}: arguments must map names to numbers, text or booleans.") from None

    def resources(self) -> list[Resource]:
        """Every exchange, queue and binding."""
        found = [Resource("exchange", it.name, it.purpose, {"type": it.type, **it.arguments}) for it in self.exchanges]
        for exchange in self.exchanges:
            found += _bindings_of(exchange)
        for queue in self.queues:
            settings = {"durable": queue.durable, **({"exclusive": True} if queue.exclusive else {})}
            found.append(
                Resource("queue", queue.name, queue.purpose, settings | queue.arguments_on(self._server_version))
            )
            found += _bindings_of(queue)
        return found

    def definitions(self, virtual_host: str) -> dict[str, Any]:
        """The topology as `rabbitmqctl import_definitions` takes it, without what we cannot describe in full."""
        if any(exchange.bindings for exchange in self.exchanges):
            raise ConfigError(
                "Partitions must be bound in order, or a restart of RabbitMQ could move keys between them, and an "
                "import may not keep that order. Run `redrive topology TARGET apply` as a user who may configure them."
            )
        queues = [queue for queue in self.queues if queue.arguments is not None and not queue.exclusive]
        common = {"vhost": virtual_host, "auto_delete": False}
        return {
            "exchanges": [
                {"name": it.name, **common, "type": it.type, "durable": True, "internal": False, "arguments": {}}
                for it in self.exchanges
                if (it.declare or it.types) and not it.name.startswith("amq.")
            ],
            "queues": [
                {"name": it.name, **common, "durable": it.durable, "arguments": it.arguments_on(self._server_version)}
                for it in queues
            ],
            "bindings": [
                {
                    "source": exchange.name,
                    "vhost": virtual_host,
                    "destination": queue.name,
                    "destination_type": "queue",
                    "routing_key": key,
                    "arguments": {},
                }
                for queue in queues
                for exchange, key in queue.bindings
            ],
        }


def _bindings_of(destination: QueueSpec | ExchangeSpec) -> list[Resource]:
    return [
        Resource("binding", f"{exchange.name} -> {destination.name}", destination.purpose, {"routing_key": key})
        for exchange, key in destination.bindings
    ]


def _refuse_shared_queues(layouts: Sequence[Layout]) -> None:
    read: set[str] = set()
    for layout in layouts:
        names = {queue.name for queue in (layout.source, layout.retry) if queue.type != "stream"}
        if shared := read & names:
            raise ConfigError(
                f"Two consumers would read the queue {min(shared)}, and each get some of the other's messages. "
                "Give each a queue of its own."
            )
        read |= names


def _unique(specs: list[_Spec]) -> list[_Spec]:
    """One spec for each name. Where one consumer only refers to what another declares, the declaration stands."""
    chosen: dict[str, _Spec] = {}
    for found in specs:
        if found.name not in chosen or (found.declare and not chosen[found.name].declare):
            chosen[found.name] = found
    return list(chosen.values())
