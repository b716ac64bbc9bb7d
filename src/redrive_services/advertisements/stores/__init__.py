"""Where advertisements are kept."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from redrive_services.advertisements.model import Ad
from redrive_services.advertisements.stores.postgres import SCHEMA, PostgresAds
from redrive_services.advertisements.stores.sqlite import MIGRATIONS, SqliteAds
from redrive_services.common.postgres import open_postgres
from redrive_services.common.sqlite import open_sqlite
from redrive_services.common.urls import PostgresUrl, SqliteFile


class Store(Protocol):
    """A store of advertisements. A change is durable once its method returns, and an id is never used twice."""

    async def get(self, id: int) -> Ad | None:
        """Returns the advertisement, or `None` if there is none."""

    async def by_id(self, skip: int, count: int) -> list[Ad]:
        """Returns up to `count` advertisements in the order of their ids, after the first `skip`."""

    async def add(self, title: str) -> Ad:
        """Stores a new advertisement, and returns it."""

    async def retitle(self, id: int, title: str, version: int) -> Ad | None:
        """Changes the title, and returns the result. Returns `None` unless the ad exists at that version."""

    async def delete(self, id: int) -> bool:
        """Deletes an advertisement, and returns whether it existed."""

    async def delete_all(self) -> None:
        """Deletes every advertisement."""


@asynccontextmanager
async def open_store(where: SqliteFile | PostgresUrl) -> AsyncIterator[Store]:
    """Opens the store, and creates its tables if need be."""
    if isinstance(where, SqliteFile):
        async with open_sqlite(where.path, "advertisements", MIGRATIONS) as sqlite:
            yield SqliteAds(sqlite)
    else:
        async with open_postgres(where.url, "advertisements", SCHEMA, version=None) as postgres:
            yield PostgresAds(postgres)
