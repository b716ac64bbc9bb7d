"""Apache Kafka from Maven Central: one KRaft node that is both broker and controller."""

import secrets
from collections.abc import Mapping

from tools.servers.certificates import Certificates
from tools.servers.maven import class_path, java
from tools.servers.process import Daemon, output_of
from tools.servers.server import HOST, ProcessServer

VERSION = "4.2.0"

# The optimising compiler stays on: benchmarks run against this broker.
JVM_FLAGS = [
    "-Xms256m",
    "-Xmx768m",
    "-XX:+UseParallelGC",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
]

PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,
    # Groups form at once, and tests may ask for short sessions under either protocol.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 500,
}


class Kafka(ProcessServer):
    """`properties` add to or replace the broker's settings.

    `sasl_ssl` adds a listener at `sasl_ssl_url`, for mechanism PLAIN with `username`, `password` and `certificates.ca`.
    """

    sasl_ssl_url: str
    certificates: Certificates

    _ready_text = "Kafka Server started"

    def __init__(self, properties: Mapping[str, object] | None = None, *, sasl_ssl: bool = False) -> None:
        self.username, self.password = "redrive", secrets.token_hex(8)
        self._properties = dict(properties or {})
        self._sasl_ssl = sasl_ssl

    def _prepare(self) -> None:
        self._jvm = [str(java()), *JVM_FLAGS, "-cp", class_path("kafka", VERSION)]
        self.port = self._claim_port()
        self.url = f"kafka://{HOST}:{self.port}"
        ports = {"PLAINTEXT": self.port, "CONTROLLER": self._claim_port()}
        properties = dict(PROPERTIES)
        if self._sasl_ssl:
            ports["SASL_SSL"] = self._claim_port()
            self.sasl_ssl_url = f"kafka://{HOST}:{ports['SASL_SSL']}"
            properties |= self._prepare_sasl_ssl()
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())
        properties |= {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{HOST}:{ports['CONTROLLER']}",
            "log.dirs": self.folder / "data",
            **self._properties,
        }
        self._settings = self.folder / "server.properties"
        self._settings.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        storage_tool = [*self._jvm, "-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool"]
        output_of([*storage_tool, "format", f"--cluster-id={secrets.token_urlsafe(16)}", "--config", self._settings])

    def _prepare_sasl_ssl(self) -> dict[str, object]:
        self.certificates = Certificates(self.folder)
        keystore = self.folder / "keystore.pem"
        keystore.write_bytes(self.certificates.server_key.read_bytes() + self.certificates.server_cert.read_bytes())
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} user_{self.username}="{self.password}";',
        }

    def _launch(self) -> Daemon:
        return Daemon([*self._jvm, "kafka.Kafka", self._settings], self.folder)
