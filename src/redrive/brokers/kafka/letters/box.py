"""A consumer's dead letters. Kafka cannot delete one record, so a look leaves out those that the log says are gone."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Sequence
from contextlib import aclosing, nullcontext

from msgspec.structs import replace

from redrive.brokers.kafka.cluster import Cluster
from redrive.brokers.kafka.fetched import headers_of
from redrive.brokers.kafka.headers import Trail, replay_headers, replay_mark
from redrive.brokers.kafka.letters.log import LetterLog, Run, digest
from redrive.brokers.kafka.letters.scan import scan
from redrive.brokers.kafka.options import Options
from redrive.brokers.kafka.publisher import Publisher
from redrive.brokers.kafka.topology import topic_for
from redrive.brokers.records import Letter, LetterKind, Record, Sealed, Tries
from redrive.brokers.shared.confirmations import all_confirmed
from redrive.brokers.shared.letter_ids import IdRanges
from redrive.brokers.subscription import Subscription, name_of
from redrive.brokers.wide_port import LetterBox

_KINDS: tuple[LetterKind, ...] = ("invalid", "error")


class KafkaLetterBox(LetterBox):
    """A sealed letter's `raw` is its place, its offset, the record and the record's headers."""

    def __init__(self, subscription: Subscription, cluster: Cluster, options: Options, publisher: Publisher) -> None:
        self._subscription = subscription
        self._cluster = cluster
        self._options = options
        self._publisher = publisher
        self._log = LetterLog(subscription, cluster, options, publisher)
        self._kinds: dict[str, LetterKind] = {topic_for(subscription, kind): kind for kind in _KINDS}
        # Other consumers may send their failures to these too.
        self._shared = {name_of(named) for named in (subscription.invalid, subscription.error) if named}
        self._topic_ids: dict[str, str] = {}

    async def look(
        self, *, changing: bool = False, ids: Collection[str] | None = None
    ) -> AsyncGenerator[Sequence[Sealed]]:
        async with self._log.turn() if changing else nullcontext():
            if not changing:
                await self._log.catch_up()
            topics = await self._cluster.topics(self._kinds, must_see=True)
            self._topic_ids = {name: topic.id for name, topic in topics.items()}
            places = [place for topic in topics.values() for place in topic.places]
            starts, ends = await self._cluster.starts(places), await self._cluster.ends(places, stable=True)
            gone = {it: self._log.gone((topics[it[0]].id, it[1]), starts[it], ends[it]) for it in places}
            left = {it: range(starts[it] + gone[it].find(0), ends[it]) for it in places if 0 in gone[it]}
            mirrored = self._log.gone_elsewhere(self._topic_ids.values())
            id_ranges = IdRanges(ids, ":")
            spans = {it: _bounds(id_ranges.narrow(f"{it[0]}:{it[1]}", span)) for it, span in left.items()}
            async with aclosing(scan(self._options, self._subscription.group, spans)) as batches:
                async for batch in batches:
                    present = [found for found in batch if not gone[found[0]][found[1] - starts[found[0]]]]
                    all_headers = headers_of([record for _, _, record in present])
                    if letters := [
                        Sealed(f"{place[0]}:{place[1]}:{offset}", (place, offset, record, headers))
                        for (place, offset, record), headers in zip(present, all_headers, strict=True)
                        if place[0] not in self._shared or Trail(headers).concerns(self._subscription)
                        if not mirrored or digest(record, headers) not in mirrored
                    ]:
                        yield letters

    def read(self, sealed: Sealed) -> Letter:
        (topic, _), _, record, headers = sealed.raw
        trail = Trail(headers)
        # One topic may serve both kinds.
        kind = trail.route if len(self._kinds) == 1 and trail.route in ("invalid", "error") else self._kinds[topic]
        failure = trail.failure
        if failure.failed_at is None and (stamp := record.timestamp()[1]) > 0:
            failure = replace(failure, failed_at=stamp / 1000)
        if trail.route is None and failure.error_type and not failure.tries.failed:
            failure = replace(failure, tries=Tries(1))  # Spring's plain dead-lettering keeps no count.
        origin = trail.origin(self._subscription.name)
        return Letter(sealed.id, kind, record.key(), record.value(), trail.headers, failure, origin)

    async def resend(self, letters: Sequence[Sealed], *, ticket: int = 0, body: bytes | None = None) -> None:
        self._log.require_turn()
        topic, mark, publishes = topic_for(self._subscription, "retry"), replay_mark(ticket), []
        for sealed in letters:
            place, _, record, headers = sealed.raw
            copy = Record(record.value() if body is None else body, record.key(), replay_headers(headers, mark))
            publishes.append(self._publisher.publish(topic, copy, place[1]))
        await all_confirmed(publishes)

    async def remove(self, letters: Sequence[Sealed]) -> None:
        runs: list[Run] = []
        digests: dict[str, list[bytes]] = {}
        for sealed in letters:
            (topic, partition), offset, record, headers = sealed.raw
            topic_id = self._topic_ids[topic]
            digests.setdefault(topic_id, []).append(digest(record, headers))
            follows = runs and runs[-1][3] == offset and runs[-1][:2] == (topic_id, partition)
            runs.append((topic_id, partition, runs.pop()[2] if follows else offset, offset + 1))
        await self._log.mark_gone(runs, [(topic_id, b"".join(found)) for topic_id, found in digests.items()])

    def write_log(self, entry: bytes) -> asyncio.Future[None]:
        return self._log.write(entry)

    def read_log(self, *, follow: bool = False) -> AsyncGenerator[Sequence[bytes]]:
        return self._log.entries(follow=follow)

    async def attended(self) -> bool:
        group = self._subscription.retry_group or self._subscription.group
        return await self._cluster.has_members(group, topic_for(self._subscription, "retry"))


def _bounds(span: range) -> tuple[int, int]:
    return span.start, span.stop
