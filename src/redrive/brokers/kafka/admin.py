"""The admin client: connecting it, replacing it, and watching whether the cluster answers."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]

from redrive.brokers.kafka.failover import TIMEOUT, Failover
from redrive.brokers.kafka.options import Options
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

_K = TypeVar("_K")

CREATE_TIMEOUT = 15.0
_PROBE_INTERVAL = 2.0
_SPARE_SERVERS = 3
_SUBJECT = "The connection to Kafka"


class Admin:
    def __init__(self, options: Options, health: Health) -> None:
        # As of the latest probe.
        self.cluster_id = ""
        self.failover = Failover(self.renew)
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

    async def ask(self, question: Callable[[AdminClient], Mapping[_K, Future[Any]]]) -> dict[_K, Any]:
        """Each result, or the broker's `KafkaError`. It raises `BrokerUnreachable` if no broker answers."""

        async def attempt() -> dict[_K, Any]:
            found = await answers(question(self.client))
            for answer in found.values():
                if isinstance(answer, KafkaError) and answer.code() < 0:
                    raise KafkaException(answer)
            return found

        try:
            return await self.failover.ask(attempt)
        except KafkaException as raised:
            raise self.unreachable(raised.args[0]) from None

    async def identify(self) -> str:
        """Asks for the cluster's id. It also notes some nodes, so that new clients outlive those in the URL."""
        cluster = await self._describe_cluster()
        nodes = sorted(f"[{n.host}]:{n.port}" if ":" in n.host else f"{n.host}:{n.port}" for n in cluster.nodes)
        given = self._options.servers.split(",")
        self._options.spare_servers = [address for address in nodes if address not in given][:_SPARE_SERVERS]
        self.cluster_id = cluster.cluster_id or ""
        return self.cluster_id

    async def default_replication(self) -> int:
        """The brokers' `default.replication.factor`, or 0 if they will not tell this user."""
        if not (nodes := (await self._describe_cluster()).nodes):
            return 0
        broker = ConfigResource(ResourceType.BROKER, str(nodes[0].id))
        settings = (await answers(self.client.describe_configs([broker], request_timeout=TIMEOUT)))[broker]
        entry = None if isinstance(settings, KafkaError) else settings.get("default.replication.factor")
        return int(entry.value or 0) if entry else 0

    async def renew(self) -> None:
        """Replaces the client. If no new one can be made, the old one stays, and its questions fail in their turn."""
        old = self._client
        with suppress(BrokerUnreachable, ConfigError):
            new = await self._options.connect(AdminClient, self._options.admin(self._heard))
            if old is not None and self._client is old:
                self._retired.append((time.monotonic() + CREATE_TIMEOUT + TIMEOUT, old))
                self._client = new

    async def release(self, now: float = math.inf) -> None:
        """A client has no close(): it ends, which can block, when its last reference goes."""
        ended = [entry for entry in self._retired if entry[0] <= now]
        self._retired = [entry for entry in self._retired if entry[0] > now]
        if ended:
            await asyncio.to_thread(ended.clear)

    async def _describe_cluster(self) -> Any:
        answer = (await self.ask(lambda client: {"": client.describe_cluster(request_timeout=TIMEOUT)}))[""]
        if isinstance(answer, KafkaError):
            raise self.unreachable(answer)
        return answer

    async def _probe(self) -> None:
        await self.identify()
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
