"""Keeps a member in one group, and replaces it when its topics change or its client gives up."""

import asyncio
import secrets
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer

from redrive.brokers.kafka.cluster import Topic
from redrive.brokers.kafka.consuming.member import Context, Member
from redrive.brokers.kafka.lag import unfinished
from redrive.errors import BrokerUnreachable

_WATCH_INTERVAL = 2.0
# A session this long outlasts the election of a new coordinator.
_LONG_SESSION_MS = 20_000


class Reader:
    """`needed` topics must exist, and `repair` may make them again. `former` ones are read if they exist now."""

    def __init__(
        self,
        context: Context,
        group: str,
        needed: Sequence[str],
        former: Collection[str],
        repair: Callable[[], Awaitable[object]] | None,
    ) -> None:
        self.member: Member | None = None
        self._context = context
        self._group = group
        self._needed = needed
        self._names = [*needed, *former]
        self._repair = repair
        self._subject = f"The search for {needed[0]!r} by the group {group!r}"
        self._login = f"The login of the group {group!r} for {needed[0]!r}"
        self._watcher: asyncio.Task[None] | None = None
        self._looks_with_strays = 0
        self._seeks_strays = context.options.may_strand

    async def start(self) -> None:
        topics = await self._look()
        self._names = [name for name in self._names if name in topics or name in self._needed]
        if self._context.options.starts_at_end and (source := topics.get(self._context.subscription.name)):
            # The ends are taken now: joining can take seconds, and what is published meanwhile must not be skipped.
            ends = await self._context.cluster.ends(set(source.places) - source.offline)
            # A partition that has no leader begins wherever it ends when it gets one.
            ends |= dict.fromkeys(source.offline, sys.maxsize)
            self._context.start_at_end.update({(source.id, number): end for (_, number), end in ends.items()})
        # Only the first member has the seat: a later one and its predecessor, still closing, would fence each other.
        await self._join(topics, self._context.options.seat(topics))
        self._watcher = asyncio.create_task(self._watch())

    async def close(self, *, clean: bool) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        member, self.member = self.member, None
        if member:
            await member.leave(clean=clean)
        self._context.health.clear(self._subject)
        self._context.health.clear(self._login)

    async def backlog(self) -> int:
        behind = await unfinished(self._context.cluster, self._group, self._names)
        return sum(found.messages for found in behind.values())

    async def _join(self, topics: Mapping[str, Topic], seat: str | None = None) -> None:
        if topics:
            options = self._context.options
            settings = options.member(self._group, self._needed[0], seat)
            if _needs_static_id(settings):
                settings["group.instance.id"] = seat = f"redrive.{secrets.token_hex(8)}"
            try:
                consumer = await options.connect(Consumer, settings)
            except BrokerUnreachable as error:
                self._context.health.report(self._login, f"{error}. Trying again until there is.")
                raise
            self._context.health.clear(self._login)
            self.member = Member(self._context, self._group, topics, consumer, seated=seat is not None)

    async def _look(self) -> dict[str, Topic]:
        found = await self._context.cluster.topics(self._names)
        if missing := [repr(name) for name in self._needed if name not in found]:
            self._context.health.report(self._subject, f"Kafka no longer has the topic {', '.join(missing)}.")
        else:
            self._context.health.clear(self._subject)
        return {name: found[name] for name in self._names if name in found}

    async def _watch(self) -> None:
        """The client would carry its offsets over to a topic made again under the same name, and skip its start."""
        try:
            while True:
                await asyncio.sleep(_WATCH_INTERVAL)
                if self._seeks_strays and self.member:
                    await self._look_for_strays(self.member)
                with suppress(BrokerUnreachable):
                    await self._mend(await self._look())
        except Exception as error:
            self._context.inbox.fail(error)

    async def _look_for_strays(self, member: Member) -> None:
        """A cooperative member gives partitions up, and then asks for the rebalance that passes them on.

        If it dies between the two and comes back under its static id, nobody ever asks. Leaving the group does.
        """
        if (assigned := await self._context.cluster.assigned(self._group, self._needed[0])) is None:
            return
        strays = any(place not in assigned for topic in member.topics.values() for place in topic.places)
        self._looks_with_strays += strays
        # They are also unowned for as long as an ordinary hand-over takes, which is seldom two looks.
        self._seeks_strays = strays and self._looks_with_strays < 2
        if strays and not self._seeks_strays:
            member.spent = member.vacates = True

    async def _mend(self, topics: Mapping[str, Topic]) -> None:
        member = self.member
        if member and (member.spent or topics != member.topics):
            void = [name for name, old in member.topics.items() if name not in topics or topics[name].id != old.id]
            for name in void:
                self._context.health.note(
                    f"The topic {name!r} was deleted or replaced while the group {self._group!r} was reading it. Any "
                    "messages that were not yet handled are gone, unless they were copied. A new topic of that name "
                    "is read from its start, or from the commits that were copied with it.",
                    warning=True,
                )
            await member.leave(drain=True, void=void)
            self.member = None
        if self._repair and any(name not in topics for name in self._needed):
            await self._repair()
            topics = await self._look()
        if self.member is None:
            await self._join(topics)


def _needs_static_id(settings: Mapping[str, Any]) -> bool:
    """Whether the member's session would end while a dead coordinator is being replaced.

    The client then joins as a stranger, and the new coordinator waits a whole session for the member that it knew.
    Under a static id, it takes that member's place at once.
    """
    if settings["group.protocol"] != "classic" or "group.instance.id" in settings:
        return False
    return int(settings["session.timeout.ms"]) < _LONG_SESSION_MS
