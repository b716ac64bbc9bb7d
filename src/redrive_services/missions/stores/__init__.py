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
    """A store of missions by key, and of notes, each a UUID. While it is down it raises `Unavailable`."""

    async def get(self, key: str) -> Mission | None:
        """Returns the mission, or `None` if there is none."""

    async def put(self, mission: Mission, note: str | None = None) -> None:
        """Stores a mission and a note. The note is stored no later than the mission."""

    async def add_note(self, note: str) -> None:
        """Stores a note."""

    async def has_note(self, note: str) -> bool:
        """Whether the note is stored."""

    async def drop_note(self, note: str) -> None:
        """Deletes a note, if it is stored."""

    def pages(self) -> AsyncGenerator[list[bytes]]:
        """Yields every mission as JSON, in pages that are never empty.

        One that is stored throughout comes exactly once.
        """

    async def active_document(self, responder_id: str) -> bytes | None:
        """Returns the JSON of one of the responder's active missions, or `None` if there is none."""

    async def clear(self) -> None:
        """Deletes every mission and note."""


@asynccontextmanager
async def open_store(where: Cache | SqliteFile | PostgresUrl) -> AsyncIterator[Store]:
    """Opens the store, and creates its cache or tables if need be."""
    if isinstance(where, Cache):
        async with open_cache(where) as cache:
            yield InfinispanMissions(cache)
    elif isinstance(where, SqliteFile):
        async with open_sqlite(where.path, "missions", MIGRATIONS) as sqlite:
            yield SqliteMissions(sqlite)
    else:
        async with open_postgres(where.url, "missions", SCHEMA, version=1) as postgres:
            yield PostgresMissions(postgres)
