"""The admin client: connecting it, replacing it, and watching whether the cluster answers."""

import asyncio
import math
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]

from redrive.brokers.kafka.options import Options
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

_K = TypeVar("_K")

TIMEOUT = 4.0
CREATE_TIMEOUT = 15.0
_PROBE_INTERVAL = 2.0
_SUBJECT = "The connection to Kafka"


class Admin:
    def __init__(self, options: Options, health: Health) -> None:
        # It changes with the client.
        self.generation = 0
        self._options = options
        self._health = health
        self._client: AdminClient | None = None
        # Replaced clients, each with the time by which its last request has ended.
        self._retired: list[tuple[float, AdminClient]] = []
        self._watcher: asyncio.Task[None] | None = None
        self._last_error: KafkaError | None = None

    async def open(self) -> None:
        if self._client is None:
            self._client = await self._options.connect(AdminClient, self._options.admin(self._heard))
        probe = asyncio.ensure_future(self._probe())
        try:
            while not probe.done():
                await asyncio.wait([probe], timeout=0.02)
                self.client.poll(0)
                self._raise_if_refused()
            probe.result()
        finally:
            probe.cancel()
        self._watcher = self._watcher or asyncio.create_task(self._watch())

    def retire(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        if self._client is not None:
            self._retired.append((0, self._client))
        self._client = self._watcher = None
        self.generation += 1

    def unreachable(self, error: KafkaError) -> BrokerUnreachable:
        """A time-out says little, so the connection's own last error is given where there is one."""
        self.client.poll(0)
        cause = self._last_error if self._last_error and error.code() < 0 else error
        return BrokerUnreachable(
            f"Kafka at {self._options.servers} does not answer: {self._options.token_failure or self._plain(cause)}"
        )

    @property
    def client(self) -> AdminClient:
        return self.require_open()

    def require_open(self) -> AdminClient:
        if self._client is None:
            raise BrokerUnreachable(f"The connection to Kafka at {self._options.servers} is not open")
        return self._client

    async def default_replication(self) -> int:
        """The brokers' `default.replication.factor`, or 0 if they will not tell this user."""
        cluster = (await answers({"": self.client.describe_cluster(request_timeout=TIMEOUT)}))[""]
        if isinstance(cluster, KafkaError) or not cluster.nodes:
            return 0
        broker = ConfigResource(ResourceType.BROKER, str(cluster.nodes[0].id))
        settings = (await answers(self.client.describe_configs([broker], request_timeout=TIMEOUT)))[broker]
        entry = None if isinstance(settings, KafkaError) else settings.get("default.replication.factor")
        return int(entry.value or 0) if entry else 0

    def renew(self) -> None:
        """After a broker's restart, a client may never reach a group's coordinator again, though all else works."""
        self._retired.append((time.monotonic() + CREATE_TIMEOUT + TIMEOUT, self.client))
        self._client = self._options.build(AdminClient, self._options.admin(self._heard))
        self.generation += 1

    async def release(self, now: float = math.inf) -> None:
        """A client has no close(): it ends, which can block, when its last reference goes."""
        ended = [entry for entry in self._retired if entry[0] <= now]
        self._retired = [entry for entry in self._retired if entry[0] > now]
        if ended:
            await asyncio.to_thread(ended.clear)

    async def _probe(self) -> None:
        answer = (await answers({"": self.client.describe_cluster(request_timeout=TIMEOUT)}))[""]
        if isinstance(answer, KafkaError):
            raise self.unreachable(answer)
        self.client.poll(0)
        self._last_error = None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_INTERVAL)
            await self.release(time.monotonic())
            try:
                await self._probe()
            except BrokerUnreachable as error:
                self._health.report(_SUBJECT, f"{error}. Trying again until it does.")
            else:
                self._health.clear(_SUBJECT)

    def _heard(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error

    def _raise_if_refused(self) -> None:
        ways_out = {
            KafkaError._AUTHENTICATION: "security.protocol, sasl.mechanism, and sasl.username and sasl.password "
            "or the token from oauth_cb",
            KafkaError._SSL: "security.protocol, ssl.ca.location and the host name in the URL",
        }
        error = self._last_error
        if error and error.code() in ways_out and "Disconnected" not in error.str():
            raise ConfigError(
                f"Kafka at {self._options.servers} and this client do not accept each other: {self._plain(error)}. "
                f"Check {ways_out[error.code()]}."
            )

    def _plain(self, error: KafkaError) -> str:
        """Without the connection's name before the cause, and its state after it."""
        text = re.sub(r"^\S+/(bootstrap|-?\d+): | \(after \d+ms in state .*", "", error.str())
        return self._options.without_secrets(text).rstrip(".")


async def answers(asked: Mapping[_K, Future[Any]]) -> dict[_K, Any]:
    """Each result, or its `KafkaError`."""
    answers = {}
    for key, future in asked.items():
        try:
            answers[key] = future.result() if future.done() else await asyncio.wrap_future(future)
        except KafkaException as raised:
            answers[key] = raised.args[0]
    return answers
