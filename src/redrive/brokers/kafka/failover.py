"""Gets answers from a cluster that has lost a node.

A client sends a question to the node that its metadata names. If that node is dead or frozen, an idle client goes on
doing so for minutes, since nothing makes it refresh its metadata. A new client learns the cluster as it is now.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from redrive.brokers.kafka.admin import CREATE_TIMEOUT, TIMEOUT, Admin, answers
from redrive.brokers.kafka.options import Options
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.telemetry.health import Health

_T = TypeVar("_T")

_RETRY = 0.05
# The seconds between new clients, at the start of an outage and once it has gone on for a while.
_SHORTEST_RENEWAL, _LONGEST_RENEWAL = 1.0, 10.0
_SPARE_ADDRESSES = 3


class Failover:
    """Repeats a question until it is answered, and calls `renew` to replace a client that gives no answer."""

    def __init__(self, renew: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._renew = renew
        self._renewal: asyncio.Task[None] | None = None
        self._outage_began = self._last_silence = self._renewed = float("-inf")

    async def ask(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Returns the first answer. A slow attempt stays open beside later ones, since the cluster may only be far off.

        An attempt that raises `KafkaException` is repeated. The last such error is raised after `TIMEOUT`.
        """
        error = KafkaError(KafkaError._TIMED_OUT)
        attempts: set[asyncio.Future[_T]] = set()
        try:
            for second in range(round(TIMEOUT / _SHORTEST_RENEWAL)):
                attempts.add(asyncio.ensure_future(self._after_renewal(attempt) if second else attempt()))
                deadline = time.monotonic() + _SHORTEST_RENEWAL
                while (left := deadline - time.monotonic()) > 0:
                    done, _ = await asyncio.wait(attempts, timeout=left, return_when=asyncio.FIRST_COMPLETED)
                    for ended in done:
                        attempts.remove(ended)
                        try:
                            return ended.result()
                        except KafkaException as raised:
                            error = raised.args[0]
                    if not attempts:
                        await asyncio.sleep(_RETRY)
                        attempts.add(asyncio.ensure_future(attempt()))
        finally:
            for unneeded in attempts:
                if not unneeded.cancel():
                    unneeded.exception()  # Otherwise asyncio logs that nobody saw it.
        raise KafkaException(error)

    async def _after_renewal(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Questions share a renewal, which takes seconds where a client must first get an OAuth token."""
        now = time.monotonic()
        if now - self._last_silence > _LONGEST_RENEWAL:
            self._outage_began = now
        self._last_silence = now
        interval = min(max(_SHORTEST_RENEWAL, (now - self._outage_began) / 10), _LONGEST_RENEWAL)
        if self._renewal is None or (self._renewal.done() and now - self._renewed >= interval):
            self._renewed, self._renewal = now, asyncio.create_task(self._renew())
        await asyncio.shield(self._renewal)
        return await attempt()


class FailoverAdmin(Admin):
    """An admin client that is replaced when the node that it relies on gives no answer."""

    def __init__(self, options: Options, health: Health) -> None:
        super().__init__(options, health)
        # As of the latest probe.
        self.cluster_id = ""
        self.failover = Failover(self.replace_client)
        self._given_addresses = options.servers.split(",")

    async def ask(self, question: Callable[[AdminClient], Mapping[_T, Future[Any]]]) -> dict[_T, Any]:
        """Each result, or the broker's `KafkaError`. It raises `BrokerUnreachable` if no broker answers."""

        async def attempt() -> dict[_T, Any]:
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
        """Asks for the cluster's id. It also notes other nodes, so that new clients outlive those in the URL."""
        cluster = (await self.ask(lambda client: {"": client.describe_cluster(request_timeout=TIMEOUT)}))[""]
        if isinstance(cluster, KafkaError):
            raise self.unreachable(cluster)
        nodes = sorted(f"[{n.host}]:{n.port}" if ":" in n.host else f"{n.host}:{n.port}" for n in cluster.nodes)
        spares = [address for address in nodes if address not in self._given_addresses][:_SPARE_ADDRESSES]
        self._options.servers = ",".join(self._given_addresses + spares)
        self.cluster_id = cluster.cluster_id or ""
        return self.cluster_id

    async def replace_client(self) -> None:
        old = self._client
        with suppress(BrokerUnreachable, ConfigError):  # The old client stays, and its questions fail in their turn.
            new = await asyncio.to_thread(self._options.build, AdminClient, self._options.admin(self._heard))
            if old is not None and self._client is old:
                self._retired.append((time.monotonic() + CREATE_TIMEOUT + TIMEOUT, old))
                self._client = new

    async def _probe(self) -> None:
        await self.identify()
        self.client.poll(0)
        self._last_error = None
