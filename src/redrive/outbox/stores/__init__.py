"""Where events and marks are kept. Picks the store for a database, and imports only that one's client."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from redrive.errors import ConfigError
from redrive.outbox.stores.base import InboxStore, OutboxStore
from redrive.outbox.stores.django import django_driver
from redrive.outbox.stores.driver import Driver
from redrive.outbox.stores.postgres import PostgresDriver
from redrive.outbox.stores.sql import SqlInbox, SqlOutbox
from redrive.outbox.stores.sqlite import SqliteDriver
from redrive.outbox.stores.transactions import is_django_connection
from redrive.postgres import is_postgres_url


def outbox_store(database: Any, table: str) -> OutboxStore:
    """Returns the outbox store for a database URL, a Django connection or a Firestore client."""
    if not _is_firestore(database):
        return SqlOutbox(_driver(database), table)
    from redrive.outbox.stores.firestore import FirestoreOutbox

    return FirestoreOutbox(database, table)


def inbox_store(database: Any, table: str) -> InboxStore:
    """Returns the inbox store for a database URL, a Django connection or a Firestore client."""
    if not _is_firestore(database):
        return SqlInbox(_driver(database), table)
    from redrive.outbox.stores.firestore import FirestoreInbox

    return FirestoreInbox(database, table)


def _is_firestore(database: object) -> bool:
    return any(kind.__module__.endswith("firestore_v1.async_client") for kind in type(database).__mro__)


def _driver(database: object) -> Driver:
    return django_driver(database) if is_django_connection(database) else _driver_at(database)


def _driver_at(url: object) -> Driver:
    scheme, _, rest = url.strip().partition("://") if isinstance(url, str) else ("", "", "")
    kind = scheme.lower().partition("+")[0]  # SQLAlchemy's URLs name their driver.
    file = unquote(rest.partition("?")[0][1:])
    if kind == "sqlite" and rest.startswith("/") and file not in ("", ":memory:"):
        return SqliteDriver(Path(file).expanduser())
    if isinstance(url, str) and is_postgres_url(url):
        return PostgresDriver(url)
    # The URL is not quoted, since it may hold a password.
    raise ConfigError(
        "The database must be sqlite:///FILE, postgresql://USER:PASSWORD@HOST/NAME, django.db.connection "
        "or Firestore's AsyncClient."
    )
