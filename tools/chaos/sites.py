"""Each broker, on a server of the run's own. On one node, groups time out early, to keep freezes short."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.chaos.proxy import Proxy
from tools.servers import Kafka, KafkaCluster, Postgres, RabbitMQ, Server
from tools.servers.server import HOST

BROKERS = ("sqlite", "postgres", "kafka", "rabbitmq")
# It runs only when named, since each of its failovers takes a quarter of a minute.
KAFKA_CLUSTER = "kafka-cluster"


@dataclass(frozen=True)
class Site:
    """A running broker, with what the workers need to reach it and what the faults need to break it."""

    url: str
    options: dict[str, object]
    # Seconds after which a frozen worker has certainly been put out of its group.
    silence: float
    server: Server | None = None
    proxy: Proxy | None = None


@asynccontextmanager
async def open_site(broker: str, folder: Path, partitions: int | None = None) -> AsyncIterator[Site]:
    """Starts the named broker for the length of the block, behind a proxy if it is a single server."""
    if broker == "sqlite":
        yield Site(f"sqlite:///{folder}/broker.db", {"lease": 2}, 3.5)
        return
    if broker == KAFKA_CLUSTER:
        async with _started(KafkaCluster({"default.replication.factor": 3, "min.insync.replicas": 2})) as cluster:
            yield Site(cluster.url, {}, 8, cluster)
        return
    proxy = Proxy()
    async with proxy.listening():
        address = f"{HOST}:{proxy.port}"
        server, options, silence = _behind_proxy(broker, address)
        async with _started(server):
            proxy.target = server.port
            url = server.url.replace(f"{HOST}:{server.port}", address)
            # It goes in the URL, since the operator needs it as well as the workers.
            yield Site(f"{url}?partitions={partitions}" if partitions else url, options, silence, server, proxy)


def _behind_proxy(broker: str, address: str) -> tuple[Kafka | Postgres | RabbitMQ, dict[str, object], float]:
    """The broker's server, with the options and the silence of its site."""
    if broker == "kafka":
        return Kafka({"advertised.listeners": f"PLAINTEXT://{address}"}), {"session.timeout.ms": 3000}, 5
    if broker == "postgres":
        return Postgres(), {"lease": 2}, 3.5
    return RabbitMQ(), {"heartbeat": 2}, 7


@asynccontextmanager
async def _started(server: Server) -> AsyncIterator[Server]:
    await asyncio.to_thread(server.__enter__)
    try:
        yield server
    finally:
        await asyncio.to_thread(server.__exit__)
