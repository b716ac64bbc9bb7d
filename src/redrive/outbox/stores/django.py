"""Drivers for the database behind one of Django's connections. They import nothing of Django's.

Each reads the settings when it connects, since Django's test runner renames the database after modules are imported.
"""

import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from redrive.errors import ConfigError
from redrive.outbox.stores.driver import Driver
from redrive.outbox.stores.postgres import PostgresDriver
from redrive.outbox.stores.sqlite import SqliteDriver
from redrive.postgres import PostgresDatabase

# These are in `OPTIONS` for Django or psycopg, and are not libpq's.
_PYTHON_OPTIONS = ("assume_role", "context", "cursor_factory", "isolation_level", "pool", "server_side_binding")


def django_driver(connection: Any) -> Driver:
    """Returns the driver for the database of a Django connection."""
    if connection.vendor == "postgresql":
        return _DjangoPostgres(connection.settings_dict)
    if connection.vendor == "sqlite":
        return _DjangoSqlite(connection.settings_dict)
    raise ConfigError(
        f"An outbox or inbox needs PostgreSQL or SQLite, but the ENGINE of Django's database {connection.alias!r} "
        f"is {connection.settings_dict['ENGINE']}."
    )


class _DjangoPostgres(PostgresDriver):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(_postgres_url(settings))
        self._settings = settings

    async def _connect(self) -> Any:
        return await PostgresDatabase(_postgres_url(self._settings)).connect()


class _DjangoSqlite(SqliteDriver):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(Path(settings["NAME"]))
        self._settings = settings

    def _connect(self) -> sqlite3.Connection:
        name = str(self._settings["NAME"])
        if name == ":memory:" or name.startswith("file:"):
            raise ConfigError(
                f"The NAME of Django's SQLite database must be a file's path; got {name!r}. "
                'For tests, add "TEST": {"NAME": "test.sqlite3"} to its settings.'
            )
        self._path = Path(name)
        return super()._connect()


def _postgres_url(settings: Mapping[str, Any]) -> str:
    options = {name: value for name, value in settings["OPTIONS"].items() if name not in _PYTHON_OPTIONS}
    options |= {name.lower(): settings[name] for name in ("USER", "PASSWORD", "HOST", "PORT") if settings[name]}
    options["role"] = settings["OPTIONS"].get("assume_role")
    name = options.pop("dbname", settings["NAME"]) or ""
    given = {option: value for option, value in options.items() if value is not None}
    return f"postgresql:///{quote(name, safe='')}?{urlencode(given)}"
