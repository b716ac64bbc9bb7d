"""The admin client: connecting it, replacing it, and watching whether the cluster answers."""

import asyncio
import math
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]

from redrive.brokers.kafka.failover import TIMEOUT, Failover
from redrive.brokers.kafka.options import Options
from redrive.clock import Clock
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

_K = TypeVar("_K")
_Question = Callable[[AdminClient], Mapping[_K, Future[Any]]]

CREATE_TIMEOUT = 15.0
_PROBE_INTERVAL = 2.0
_SUBJECT = "The connection to Kafka"


class Admin:
    """The connection over which redrive asks about topics, offsets and groups."""

    def __init__(self, options: Options, health: Health, clock: Clock) -> None:
        # Any topic that this user may see, for the probes to ask about.
        self.known_topic = ""
        self._now = clock.now
        self._failover = Failover(self.renew, clock)
        self._options = options
        self._health = health
        self._client: AdminClient | None = None
        # Replaced clients, each with the time by which its last request has ended.
        self._retired: list[tuple[float, AdminClient]] = []
        self._watcher: asyncio.Task[None] | None = None
        self._last_error: KafkaError | None = None

    async def open(self) -> None:
        """Connects, and raises `ConfigError` if TLS or the login fails."""
        if self._client is None:
            self._client = await self._options.connect(AdminClient, self._options.admin(self._on_error))
        probe = asyncio.ensure_future(self._probe())
        try:
            while not probe.done():
                await asyncio.wait([probe], timeout=0.02)
                self.require_open().poll(0)
                self._raise_if_refused()
            probe.result()
        finally:
            probe.cancel()
        self._watcher = self._watcher or asyncio.create_task(self._watch())

    async def close(self) -> None:
        """Ends the client, and those that it replaced."""
        if self._watcher:
            self._watcher.cancel()
        if self._client is not None:
            self._retired.append((0, self._client))
        self._client = self._watcher = None
        await self._end_retired(math.inf)

    def unreachable(self, error: KafkaError) -> BrokerUnreachable:
        """Makes the error for a cluster that does not answer, with the connection's last error if there is one."""
        self.require_open().poll(0)
        cause = self._last_error if self._last_error and error.code() < 0 else error
        return BrokerUnreachable(
            f"Kafka at {self._options.servers} does not answer: {self._options.token_failure or self._cause_of(cause)}"
        )

    def require_open(self) -> AdminClient:
        """The current client. It raises `BrokerUnreachable` if there is none."""
        if self._client is None:
            raise BrokerUnreachable(f"The connection to Kafka at {self._options.servers} is not open")
        return self._client

    async def ask_once(self, question: _Question[_K]) -> dict[_K, Any]:
        """Asks the question once, and returns each result or its `KafkaError`."""
        answers = {}
        for key, future in question(self.require_open()).items():
            try:
                answers[key] = future.result() if future.done() else await asyncio.wrap_future(future)
            except KafkaException as raised:
                answers[key] = raised.args[0]
        return answers

    async def ask_until_answered(
        self, question: _Question[_K], error_in: Callable[[Any], KafkaError | None]
    ) -> dict[_K, Any]:
        """Repeats the question until `error_in` finds no error in any answer. It raises `KafkaException`."""

        async def attempt() -> dict[_K, Any]:
            answers = await self.ask_once(question)
            for answer in answers.values():
                if (error := error_in(answer)) is not None:
                    raise KafkaException(error)
            return answers

        return await self._failover.ask(attempt)

    async def ask(self, question: _Question[_K]) -> dict[_K, Any]:
        """Returns each result, or the broker's `KafkaError`. It raises `BrokerUnreachable` if no broker answers."""
        try:
            return await self.ask_until_answered(question, client_error)
        except KafkaException as raised:
            raise self.unreachable(raised.args[0]) from None

    async def identify(self) -> str:
        """Asks for the cluster's id. It also notes some nodes, so that new clients outlive those in the URL."""
        cluster = await self._describe_cluster()
        addresses = (f"[{n.host}]:{n.port}" if ":" in n.host else f"{n.host}:{n.port}" for n in cluster.nodes)
        self._options.add_spare_servers(sorted(addresses))
        return cluster.cluster_id or ""

    async def default_replication(self) -> int:
        """The brokers' `default.replication.factor`, or 0 if they will not tell this user."""
        if not (nodes := (await self._describe_cluster()).nodes):
            return 0
        broker = ConfigResource(ResourceType.BROKER, str(nodes[0].id))
        settings = (await self.ask_once(lambda client: client.describe_configs([broker], request_timeout=TIMEOUT)))[
            broker
        ]
        entry = None if isinstance(settings, KafkaError) else settings.get("default.replication.factor")
        return int(entry.value or 0) if entry else 0

    async def renew(self) -> None:
        """Replaces the client. If no new one can be made, the old one stays, and its questions fail in their turn."""
        old = self._client
        with suppress(BrokerUnreachable, ConfigError):
            new = await self._options.connect(AdminClient, self._options.admin(self._on_error))
            if old is not None and self._client is old:
                self._retired.append((self._now() + CREATE_TIMEOUT + TIMEOUT, old))
                self._client = new

    async def _end_retired(self, now: float) -> None:
        """Ends the replaced clients whose time is up.

        A client has no close(). It ends, which can block, when its last reference goes.
        """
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
        # The client aborts the process if an answer lists neither brokers nor topics. The last broker to shut down
        # briefly lists no brokers, so a question that is asked all the time must name a topic.
        if self.known_topic:
            topics = TopicCollection([self.known_topic])
            await self.ask(lambda client: client.describe_topics(topics, request_timeout=TIMEOUT))
        else:
            await self.identify()
        self.require_open().poll(0)
        self._last_error = None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_INTERVAL)
            await self._end_retired(self._now())
            try:
                await self._probe()
            except BrokerUnreachable as error:
                self._health.report(_SUBJECT, f"{error}. Trying again until it does.")
            else:
                self._health.clear(_SUBJECT)

    def _on_error(self, error: KafkaError) -> None:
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
                f"Kafka at {self._options.servers} and this client do not accept each other: {self._cause_of(error)}. "
                f"Check {ways_out[error.code()]}."
            )

    def _cause_of(self, error: KafkaError) -> str:
        """The error's cause, without the connection's name before it and its state after it."""
        text = re.sub(r"^\S+/(bootstrap|-?\d+): | \(after \d+ms in state .*", "", error.str())
        return self._options.without_secrets(text).rstrip(".")


def client_error(answer: object) -> KafkaError | None:
    """The answer, if it is one of the client's own errors. Those mean that no broker answered."""
    return answer if isinstance(answer, KafkaError) and answer.code() < 0 else None
