"""Where missions are kept."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from redrive_services.common.postgres import open_postgres
from redrive_services.common.sqlite import open_sqlite
from redrive_services.common.urls import PostgresUrl, SqliteFile
from redrive_services.missions.model import Mission
from redrive_services.missions.settings import Cache
from redrive_services.missions.stores.cache import open_cache
from redrive_services.missions.stores.infinispan import InfinispanMissions
from redrive_services.missions.stores.postgres import SCHEMA, PostgresMissions
from redrive_services.missions.stores.sqlite import MIGRATIONS, SqliteMissions


class Store(Protocol):
    """Missions by key, and a set of notes, each a UUID. A store that is down raises `Unavailable`, never misses."""

    async def get(self, key: str) -> Mission | None: ...

    async def put(self, mission: Mission, note: str | None = None) -> None:
        """The note is stored no later than the mission."""

    async def add_note(self, note: str) -> None: ...

    async def has_note(self, note: str) -> bool: ...

    async def drop_note(self, note: str) -> None: ...

    def pages(self) -> AsyncGenerator[list[bytes]]:
        """Every mission as JSON, a few at a time and never none. One that is stored throughout comes exactly once."""

    async def active_document(self, responder_id: str) -> bytes | None: ...

    async def clear(self) -> None: ...


@asynccontextmanager
async def open_store(where: Cache | SqliteFile | PostgresUrl) -> AsyncIterator[Store]:
    if isinstance(where, Cache):
        async with open_cache(where) as cache:
            yield InfinispanMissions(cache)
    elif isinstance(where, SqliteFile):
        async with open_sqlite(where.path, "missions", MIGRATIONS) as sqlite:
            yield SqliteMissions(sqlite)
    else:
        async with open_postgres(where.url, "missions", SCHEMA, version=1) as postgres:
            yield PostgresMissions(postgres)
