"""Missions in the Java service's own cache, which has no index and into which others may write."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncGenerator
from contextlib import aclosing

from redrive_services.common.batches import Batches
from redrive_services.missions.model import Mission, encode, parse_stored
from redrive_services.missions.stores.cache import RestCache

# A mission's key has a colon, and a note's has none.
_NOTE_KEY, _NOTE = "redrive-note-1-{}", b"redrive-note"
_MOST_HINTS = 100_000
# Slow readers of the list must leave connections for the consumers.
_MOST_LISTS = 8
_SEARCH_BATCH = 10_000


class InfinispanMissions:
    """The `Store` of missions in Infinispan."""

    def __init__(self, cache: RestCache) -> None:
        self._cache = cache
        # The key at which each responder was last seen to have an active mission. It is checked before it is believed.
        self._hints: OrderedDict[str, str] = OrderedDict()
        self._searches = Batches[str, bytes | None](self._search, _SEARCH_BATCH)
        self._lists = asyncio.Semaphore(_MOST_LISTS)

    async def get(self, key: str) -> Mission | None:
        document = await self._cache.get(key)
        return None if document is None else parse_stored(document)

    async def put(self, mission: Mission, note: str | None = None) -> None:
        if note:
            await self.add_note(note)
        await self._cache.put(mission.key, encode(mission))
        self._remember(mission)

    async def add_note(self, note: str) -> None:
        await self._cache.put(_NOTE_KEY.format(note), _NOTE)

    async def has_note(self, note: str) -> bool:
        return await self._cache.get(_NOTE_KEY.format(note)) is not None

    async def drop_note(self, note: str) -> None:
        await self._cache.delete(_NOTE_KEY.format(note))

    async def pages(self) -> AsyncGenerator[list[bytes]]:
        async with self._lists, aclosing(self._cache.values()) as pages:
            async for page in pages:
                if documents := [document for document in page if _mission_in(document)]:
                    yield documents

    async def active_document(self, responder_id: str) -> bytes | None:
        if key := self._hints.get(responder_id):
            mission = _mission_in(document := await self._cache.get(key))
            if mission and mission.is_active and mission.responder_id == responder_id:
                return document
            self._hints.pop(responder_id, None)
        return await self._searches.submit(responder_id)

    async def clear(self) -> None:
        await self._cache.clear()

    async def _search(self, responder_ids: list[str]) -> list[bytes | None]:
        """Finds all these responders' active missions in one pass over the cache, and keeps hints for the others."""
        found: dict[str, bytes | None] = dict.fromkeys(responder_ids)
        async with aclosing(self._cache.values()) as pages:
            async for page in pages:
                for document in page:
                    if (mission := _mission_in(document)) and mission.is_active:
                        self._remember(mission)
                        if mission.responder_id in found:
                            found[mission.responder_id] = document
        return [found[responder_id] for responder_id in responder_ids]

    def _remember(self, mission: Mission) -> None:
        if mission.is_active:
            self._hints[mission.responder_id] = mission.key
            self._hints.move_to_end(mission.responder_id)
            if len(self._hints) > _MOST_HINTS:
                self._hints.popitem(last=False)


def _mission_in(value: bytes | None) -> Mission | None:
    return None if value is None or value == _NOTE else parse_stored(value)
