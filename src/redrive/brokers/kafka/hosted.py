"""The limits of hosted services that a client cannot learn from the broker."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_EVENT_HUBS_ADDRESS = re.compile(
    r"\.servicebus\.(windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)\.?(:\d+)?(,|$)", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Service:
    """The defaults for one kind of cluster. These are for Apache Kafka, and the user's options override them."""

    # Settings for every client, and for the producer alone.
    common: Mapping[str, Any] = field(default_factory=dict)
    producer: Mapping[str, Any] = field(default_factory=dict)
    # The least that a broker with stock settings allows. A killed member keeps its partitions for this long.
    session_ms: int = 6000
    # A member learns of a rebalance from its next heartbeat.
    heartbeat_ms: int = 500
    # The least time between two commits of one member, in seconds.
    commit_gap: float = 0.0


EVENT_HUBS = Service(
    # Azure drops a connection that has been idle for 240 s, and does not tell the client.
    common={"socket.keepalive.enable": True, "connections.max.idle.ms": 180_000, "metadata.max.age.ms": 180_000},
    # A request of more than 1,046,528 bytes gets no error: the connection is closed, each time that it is sent.
    producer={"message.max.bytes": 1_045_000},
    session_ms=30_000,
    heartbeat_ms=3000,
    # More than four commits a second for a partition are throttled.
    commit_gap=0.25,
)


def service_at(servers: str, options: Mapping[str, Any]) -> Service:
    """The service at an address. Event Hubs is known by its host name, or by the user name that it prescribes."""
    if _EVENT_HUBS_ADDRESS.search(servers) or options.get("sasl.username") == "$ConnectionString":
        return EVENT_HUBS
    return Service()
