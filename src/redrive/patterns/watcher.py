"""Starts a consumer for each topic that a pattern comes to match, and ends it once its topic is gone."""

import asyncio
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress

from redrive.brokers.shared.broker import Broker
from redrive.brokers.subscription import Subscription
from redrive.consumer import Consumer
from redrive.engine.context import EngineContext
from redrive.engine.engine import Engine
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.patterns.matching import lookalikes, matched, of_deleted_topics

# Every so many looks, refused topics are tried again, and deleted ones are asked whether a replay is waiting.
_LOOKS_BETWEEN_THOROUGH = 10
_STARTS_AT_ONCE = 16
_WAIT_AFTER_OUTAGE = 1.0
# Each topic holds about 16 open files, and the usual limit of 1,024 would end at 60 topics.
_OPEN_FILES = 65_536
_SEARCH = "The search for matching topics"


class TopicWatcher:
    """The engines of one running app's patterns. A topic that cannot be consumed is reported, and stops no other.

    It adds its engines to `engines`, whose owner drains them. `prepare` checks or creates what a consumer needs, and
    `before_joining` is awaited with each engine before it joins its group.
    """

    def __init__(
        self,
        consumers: Sequence[Consumer],
        broker: Broker,
        context: EngineContext,
        engines: list[Engine],
        prepare: Callable[[Sequence[Subscription]], Awaitable[None]],
        before_joining: Callable[[Engine], Awaitable[None]],
    ) -> None:
        self._consumers = consumers
        self._broker = broker
        self._context = context
        self._health = context.health
        self._engines = engines
        self._prepare = prepare
        self._before_joining = before_joining
        self._topics: Collection[str] = ()
        self._lookalikes: set[str] = set()
        # The names of the consumers that the broker would not let start.
        self._refused: set[str] = set()
        self._looking = asyncio.Lock()
        self._starts = asyncio.Semaphore(_STARTS_AT_ONCE)
        _allow_more_open_files()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Follows the broker's topics during the block."""
        task = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def is_current(self) -> bool:
        """Whether every matching topic has its consumer, after a fresh look."""
        try:
            await self.look()
        except BrokerUnreachable:
            return False
        return not self._refused

    async def look(self, *, thorough: bool = True) -> None:
        """Starts and ends engines to suit the broker's topics. It raises `BrokerUnreachable`."""
        async with self._looking:
            self._topics = topics = await self._broker.transport.list_topics()
            self._warn_of_lookalikes()
            matches = matched(self._consumers, topics)
            running = {each.consumer.name: each for each in self._engines if each.consumer.subscription.matched}
            wanted = [
                pattern.for_topic(topic)
                for name, (pattern, topic) in matches.items()
                if name not in running and (thorough or name not in self._refused)
            ]
            if thorough:
                deleted = await of_deleted_topics(self._consumers, self._broker, topics)
                wanted += [each for each in deleted if each.name not in running and await self._has_backlog(each)]
                for name in self._refused - {consumer.name for consumer in wanted}:
                    self._clear(name)
            await self._start_all(wanted)
            for name, engine in running.items():
                if name not in matches and not await self._has_backlog(engine.consumer) and not engine.unsettled:
                    await self._end(engine)

    async def _watch(self) -> None:
        for turn in itertools.count(1):
            try:
                await self._broker.transport.until_topics_change(self._topics)
                await self.look(thorough=turn % _LOOKS_BETWEEN_THOROUGH == 0)
                self._health.clear(_SEARCH)
            except (BrokerUnreachable, ConfigError) as error:
                self._health.report(_SEARCH, f"New topics cannot be picked up for now. {error}", "notice")
                self._topics = ()
                await asyncio.sleep(_WAIT_AFTER_OUTAGE)
            except Exception as error:
                self._context.fail(error)
                return

    async def _has_backlog(self, consumer: Consumer) -> bool:
        return (await self._broker.transport.lag(consumer.subscription, ages=False)).count > 0

    async def _start_all(self, consumers: Sequence[Consumer]) -> None:
        """Starts the consumers together, so that their groups rebalance once and not for each."""
        for outcome in await asyncio.gather(*map(self._start, consumers), return_exceptions=True):
            if outcome:
                raise outcome

    async def _start(self, consumer: Consumer) -> None:
        topic = consumer.subscription.name
        try:
            async with self._starts:
                await self._prepare([consumer.subscription])
                await self._join(Engine(consumer, self._broker, self._context))
        except ConfigError as error:
            self._refused.add(consumer.name)
            text = f"The topic {topic!r} matches a pattern, but is not being consumed. {error}"
            self._health.report(_start_of(consumer.name), text, "notice")
        else:
            self._clear(consumer.name)
            self._health.note(f"{consumer.name} has started, since the topic {topic!r} matches its pattern.")

    async def _join(self, engine: Engine) -> None:
        try:
            await self._before_joining(engine)
            await engine.start()
        except BaseException:
            engine.abort()
            self._forget(engine)
            raise
        self._engines.append(engine)

    async def _end(self, engine: Engine) -> None:
        self._engines.remove(engine)
        await engine.close()
        self._forget(engine)
        self._health.note(f"{engine.consumer.name} has ended, since its topic is gone and no retry is waiting.")

    def _forget(self, engine: Engine) -> None:
        self._context.quarantine.remove(engine)
        self._broker.forget(engine.feed)

    def _clear(self, name: str) -> None:
        self._refused.discard(name)
        self._health.clear(_start_of(name))

    def _warn_of_lookalikes(self) -> None:
        known, self._lookalikes = self._lookalikes, lookalikes(self._consumers, self._topics)
        for topic in sorted(self._lookalikes - known):
            self._health.note(
                f"No pattern takes the topic {topic!r}, since it is named like one of redrive's own. "
                "To consume it, list its name beside the pattern.",
                warning=True,
            )


def _start_of(consumer: str) -> str:
    return f"The failure to start {consumer}"


def _allow_more_open_files() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):  # macOS has a lower ceiling of its own.
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
