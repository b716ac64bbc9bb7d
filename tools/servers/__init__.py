"""Real brokers and databases, and Firestore's emulator, on loopback, for tests and benchmarks."""

from tools.servers.caddy import Caddy
from tools.servers.firestore import Firestore
from tools.servers.infinispan import Infinispan
from tools.servers.kafka import Kafka, KafkaCluster
from tools.servers.pgbouncer import PgBouncer
from tools.servers.postgres import Postgres
from tools.servers.process import ServerError
from tools.servers.rabbitmq import RabbitMQ, RabbitMQCluster
from tools.servers.server import Server

__all__ = [
    "Caddy",
    "Firestore",
    "Infinispan",
    "Kafka",
    "KafkaCluster",
    "PgBouncer",
    "Postgres",
    "RabbitMQ",
    "RabbitMQCluster",
    "Server",
    "ServerError",
]
