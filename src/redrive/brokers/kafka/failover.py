"""Gets answers from a cluster that has lost a node.

A client sends a question to the node that its metadata names. If that node is dead or frozen, an idle client goes on
doing so for minutes, since nothing makes it refresh its metadata. A new client learns the cluster as it is now.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from redrive.clock import Clock

_T = TypeVar("_T")

# The seconds for which a question waits for its answer.
TIMEOUT = 4.0
DENIED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
_RETRY_INTERVAL = 0.05
# The seconds between new clients, at the start of an outage and once it has gone on for a while.
_SHORTEST_RENEWAL, _LONGEST_RENEWAL = 1.0, 10.0


class Failover:
    """Repeats a question until it is answered, and calls `renew` to replace a client that gives no answer."""

    def __init__(self, renew: Callable[[], Coroutine[Any, Any, None]], clock: Clock) -> None:
        self._now = clock.now
        self._renew = renew
        self._renewal: asyncio.Task[None] | None = None
        self._outage_began = self._last_silence = self._renewed = float("-inf")

    async def ask(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Returns the first answer. A slow attempt stays open beside later ones, since the cluster may only be far off.

        An attempt that raises `KafkaException` is repeated, since a topic or group can be without a leader for a
        moment. The last such error is raised after `TIMEOUT`, and a denial at once.
        """
        error = KafkaError(KafkaError._TIMED_OUT)
        attempts: set[asyncio.Future[_T]] = set()
        try:
            for second in range(round(TIMEOUT / _SHORTEST_RENEWAL)):
                attempts.add(asyncio.ensure_future(self._after_renewal(attempt) if second else attempt()))
                deadline = self._now() + _SHORTEST_RENEWAL
                while (left := deadline - self._now()) > 0:
                    done, _ = await asyncio.wait(attempts, timeout=left, return_when=asyncio.FIRST_COMPLETED)
                    for ended in done:
                        attempts.remove(ended)
                        try:
                            return ended.result()
                        except KafkaException as raised:
                            if (error := raised.args[0]).code() in DENIED:
                                raise
                    if not attempts:
                        await asyncio.sleep(_RETRY_INTERVAL)
                        attempts.add(asyncio.ensure_future(attempt()))
        finally:
            for unneeded in attempts:
                if not unneeded.cancel():
                    unneeded.exception()  # Otherwise asyncio logs that nobody saw it.
        raise KafkaException(error)

    async def _after_renewal(self, attempt: Callable[[], Awaitable[_T]]) -> _T:
        """Makes the attempt with a new client. Questions share a renewal, which can take seconds with OAuth."""
        now = self._now()
        if now - self._last_silence > _LONGEST_RENEWAL:
            self._outage_began = now
        self._last_silence = now
        interval = min(max(_SHORTEST_RENEWAL, (now - self._outage_began) / 10), _LONGEST_RENEWAL)
        if self._renewal is None or (self._renewal.done() and now - self._renewed >= interval):
            self._renewed, self._renewal = now, asyncio.create_task(self._renew())
        await asyncio.shield(self._renewal)
        return await attempt()
