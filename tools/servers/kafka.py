"""Apache Kafka from Maven Central: one KRaft node, or a cluster of three. Each is both broker and controller."""

import os
import secrets
import signal
from collections.abc import Iterable, Mapping
from functools import partial

from tools.servers.certificates import Certificates
from tools.servers.maven import class_path, java
from tools.servers.process import Daemon, ServerError, output_of
from tools.servers.server import HOST, ProcessServer, Server, in_parallel

VERSION = "4.2.0"

JVM_FLAGS = ["-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
# The optimising compiler stays on, since benchmarks run against this broker. KAFKA_JVM_FLAGS can turn it off.
SINGLE_NODE_JVM_FLAGS = ["-Xms256m", "-Xmx768m", "-XX:+UseParallelGC"]
CLUSTER_JVM_FLAGS = ["-Xms64m", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]

PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": (
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL"
    ),
    "sasl.enabled.mechanisms": "PLAIN",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,
    # Groups form at once, and tests may ask for short sessions under either protocol.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 500,
}
# A cluster keeps Kafka's own defaults for these, which one node cannot meet.
SINGLE_NODE_PROPERTIES = {
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
}
AUTHORIZER_PROPERTIES = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    # Whoever connects without logging in is the administrator. The nodes reach each other that way too.
    "super.users": "User:ANONYMOUS",
}


class KafkaNode(ProcessServer):
    """One Kafka process. It can be frozen, as well as stopped, killed and started again."""

    node_id: int
    sasl_url: str
    sasl_ssl_url: str
    certificates: Certificates

    _ready_text = "Kafka Server started"
    _jvm_flags = CLUSTER_JVM_FLAGS

    def __init__(self, node_id: int, properties: Mapping[str, object], *, authorizer: bool, sasl_ssl: bool) -> None:
        self.node_id = node_id
        self.username, self.password = "redrive", secrets.token_hex(8)
        self._properties = dict(properties)
        self._authorizer, self._sasl_ssl = authorizer, sasl_ssl

    @property
    def sasl_options(self) -> dict[str, str]:
        """The client settings that log in at `sasl_url`."""
        return {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": self.username,
            "sasl.password": self.password,
        }

    def freeze(self) -> None:
        """Halt the process with its connections open, as on a machine that has lost its network or power."""
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        """Let a frozen process run again."""
        self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        if (pid := self.pid) is None:
            raise ServerError(f"Kafka node {self.node_id} is not running")
        os.kill(pid, number)

    def _prepare(self) -> None:
        self.claim_ports(self)
        self.format_storage(secrets.token_urlsafe(16), [self])

    def claim_ports(self, owner: Server) -> None:
        """Choose the node's ports, which stay reserved for as long as `owner` is open."""
        self.ports = {"PLAINTEXT": owner.claim_port(), "CONTROLLER": owner.claim_port()}
        self.port = self.ports["PLAINTEXT"]
        self.url = f"kafka://{HOST}:{self.port}"
        if self._authorizer:
            self.ports["SASL_PLAINTEXT"] = owner.claim_port()
            self.sasl_url = f"kafka://{HOST}:{self.ports['SASL_PLAINTEXT']}"
        if self._sasl_ssl:
            self.ports["SASL_SSL"] = owner.claim_port()
            self.sasl_ssl_url = f"kafka://{HOST}:{self.ports['SASL_SSL']}"

    def format_storage(self, cluster_id: str, voters: "list[KafkaNode]") -> None:
        """Write the node's settings and format its storage."""
        flags = [*JVM_FLAGS, *self._jvm_flags, *os.environ.get("KAFKA_JVM_FLAGS", "").split()]
        self._jvm = [str(java()), *flags, "-cp", class_path("kafka", VERSION)]
        properties: dict[str, object] = dict(PROPERTIES)
        if self._authorizer:
            properties |= AUTHORIZER_PROPERTIES | self._login("sasl_plaintext")
        if self._sasl_ssl:
            properties |= self._keystore() | self._login("sasl_ssl")
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in self.ports.items())
        properties |= {
            "node.id": self.node_id,
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.quorum.voters": ",".join(f"{n.node_id}@{HOST}:{n.ports['CONTROLLER']}" for n in voters),
            "log.dirs": self.folder / "data",
            **self._properties,
        }
        self._settings = self.folder / "server.properties"
        self._settings.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        storage_tool = [*self._jvm, "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool"]
        output_of([*storage_tool, "format", f"--cluster-id={cluster_id}", "--config", self._settings])

    def _login(self, listener: str) -> dict[str, str]:
        module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        return {f"listener.name.{listener}.plain.sasl.jaas.config": f'{module} user_{self.username}="{self.password}";'}

    def _keystore(self) -> dict[str, str]:
        self.certificates = Certificates(self.folder)
        keystore = self.folder / "keystore.pem"
        keystore.write_bytes(self.certificates.server_key.read_bytes() + self.certificates.server_cert.read_bytes())
        return {"ssl.keystore.type": "PEM", "ssl.keystore.location": str(keystore)}

    def _launch(self) -> Daemon:
        return Daemon([*self._jvm, "kafka.Kafka", self._settings], self.folder)


class Kafka(KafkaNode):
    """A cluster of one node. `properties` add to or replace the broker's settings.

    `authorizer` switches ACLs on. `url` then connects as an administrator, and `sasl_url` with `sasl_options` as
    `User:redrive`, who may do nothing until it is granted.

    `sasl_ssl` adds a listener at `sasl_ssl_url`, for mechanism PLAIN with `username`, `password` and `certificates.ca`.
    """

    _jvm_flags = SINGLE_NODE_JVM_FLAGS

    def __init__(
        self, properties: Mapping[str, object] | None = None, *, authorizer: bool = False, sasl_ssl: bool = False
    ) -> None:
        super().__init__(1, {**SINGLE_NODE_PROPERTIES, **(properties or {})}, authorizer=authorizer, sasl_ssl=sasl_ssl)


class KafkaCluster(Server):
    """Three nodes, with Kafka's own defaults for replication and failure detection. `url` lists them all.

    `properties` and `authorizer` mean what they do for `Kafka`. The node with id 1 is `nodes[0]`.
    """

    sasl_url: str

    def __init__(self, properties: Mapping[str, object] | None = None, *, authorizer: bool = False) -> None:
        self.nodes = [
            KafkaNode(number, properties or {}, authorizer=authorizer, sasl_ssl=False) for number in (1, 2, 3)
        ]
        self.username, self.password = self.nodes[0].username, self.nodes[0].password
        self.sasl_options = self.nodes[0].sasl_options
        self._authorizer = authorizer

    def start(self) -> None:
        """Start every node that is not running."""
        in_parallel(node.start for node in self.nodes)

    def stop(self) -> None:
        """Shut every node down cleanly."""
        in_parallel(node.stop for node in self.nodes)

    def kill(self) -> None:
        """End every node at once, as in a crash."""
        in_parallel(node.kill for node in self.nodes)

    def _prepare(self) -> None:
        for node in self.nodes:
            node.password = self.password
            node.folder = self.folder / f"node-{node.node_id}"
            node.folder.mkdir()
            node.claim_ports(self)
        self.url = _joined(node.url for node in self.nodes)
        if self._authorizer:
            self.sasl_url = _joined(node.sasl_url for node in self.nodes)
        cluster_id = secrets.token_urlsafe(16)
        in_parallel(partial(node.format_storage, cluster_id, self.nodes) for node in self.nodes)


def _joined(urls: Iterable[str]) -> str:
    return "kafka://" + ",".join(url.removeprefix("kafka://") for url in urls)
