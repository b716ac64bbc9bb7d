"""Runs one statement in the user's own SQL transaction, whichever client that belongs to."""

import re
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

Values = Mapping[str, Any]

_PLACEHOLDER = re.compile(r"(?<!:):(\w+)")
_NO_TRANSACTION = "The connection has no transaction open, so this would be committed apart from your own writes. "


@lru_cache(maxsize=256)
def _numbered(statement: str) -> tuple[str, list[str]]:
    names = list(dict.fromkeys(_PLACEHOLDER.findall(statement)))
    return _PLACEHOLDER.sub(lambda found: f"${names.index(found[1]) + 1}", statement), names


@lru_cache(maxsize=256)
def _pyformat(statement: str) -> str:
    return _PLACEHOLDER.sub(r"%(\1)s", statement)


def is_django_connection(candidate: object) -> bool:
    """Whether this is one of Django's connections, or the proxy `django.db.connection`."""
    return hasattr(candidate, "in_atomic_block")


def for_asyncpg(statement: str, values: Values) -> tuple[Any, ...]:
    """The arguments of asyncpg's `execute` for a statement with `:name` placeholders."""
    numbered, names = _numbered(statement)
    return numbered, *(values[name] for name in names)


def with_literals(statement: str, values: Values) -> str:
    """A statement with `:name` placeholders as PostgreSQL text that needs no parameters."""
    return _PLACEHOLDER.sub(lambda found: _literal(values[found[1]]), statement)


def _literal(value: str | float | list[int] | None) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return "'{" + ",".join(f"{number:d}" for number in value) + "}'"
    if isinstance(value, str):
        # An E string reads the same whatever standard_conforming_strings is.
        return "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return f"({value!r})"


async def execute(transaction: Any, statement: str, values: Values) -> list[Any]:
    """Runs a statement in an async client's transaction, and returns the first column of its result."""
    if hasattr(transaction, "is_in_transaction"):
        if not transaction.is_in_transaction():
            raise RuntimeError(_NO_TRANSACTION + "Use `async with connection.transaction():`.")
        return _first_column(await transaction.fetch(*for_asyncpg(statement, values)))
    if hasattr(transaction, "run_sync"):
        return list(await transaction.run_sync(execute_sync, statement, values))
    if _is_psycopg(transaction) and hasattr(transaction, "__aenter__"):
        from psycopg import AsyncCursor
        from psycopg.rows import tuple_row

        async with AsyncCursor(transaction, row_factory=tuple_row) as cursor:
            async with _pipeline_sync(transaction):
                _require_psycopg_transaction(transaction, "async with")
                await cursor.execute(_pyformat(statement), values)
            return _first_column(await cursor.fetchall()) if cursor.description else []
    raise _wrong_kind(transaction)


def execute_sync(transaction: Any, statement: str, values: Values) -> list[Any]:
    """Runs a statement in a blocking client's transaction, and returns the first column of its result."""
    if isinstance(transaction, sqlite3.Connection | sqlite3.Cursor):
        connection = transaction.connection if isinstance(transaction, sqlite3.Cursor) else transaction
        begins_itself = connection.isolation_level is not None and getattr(connection, "autocommit", None) is not True
        if not connection.in_transaction and not begins_itself:
            raise RuntimeError(_NO_TRANSACTION + 'Run "BEGIN IMMEDIATE" first.')
        rows = connection.cursor()
        rows.row_factory = None  # The user's own may make rows that have no index.
        return _first_column(rows.execute(statement, values))
    if is_django_connection(transaction):
        return _execute_in_django(transaction, statement, values)
    if _is_psycopg(transaction) and hasattr(transaction, "__enter__"):
        from psycopg import Cursor
        from psycopg.rows import tuple_row

        with Cursor(transaction, row_factory=tuple_row) as cursor:
            with _pipeline_sync(transaction):
                _require_psycopg_transaction(transaction, "with")
                cursor.execute(_pyformat(statement), values)
            return _first_column(cursor.fetchall()) if cursor.description else []
    if (
        hasattr(transaction, "in_transaction")
        and hasattr(transaction, "scalar")
        and not hasattr(transaction, "run_sync")
    ):
        result = transaction.execute(_sqlalchemy_text(statement), values)
        return _first_column(result) if result.returns_rows else []
    raise _wrong_kind(transaction)


def _execute_in_django(connection: Any, statement: str, values: Values) -> list[Any]:
    if not connection.in_atomic_block and connection.get_autocommit():
        using = "" if connection.alias == "default" else f"using={connection.alias!r}"
        raise RuntimeError(_NO_TRANSACTION + f"Put both inside `with transaction.atomic({using}):`.")
    with connection.cursor() as cursor:
        cursor.execute(_pyformat(statement), values)
        return _first_column(cursor.fetchall()) if cursor.description else []


def _first_column(rows: Iterable[Any]) -> list[Any]:
    return [row[0] for row in rows]


def _is_psycopg(candidate: object) -> bool:
    return hasattr(candidate, "pgconn") and hasattr(candidate, "autocommit")


def _pipeline_sync(connection: Any) -> Any:
    """Returns a block that syncs psycopg's pipeline, until when the transaction's status and result are unknown."""
    return connection.pipeline() if connection.pgconn.pipeline_status else nullcontext()


def _require_psycopg_transaction(connection: Any, keyword: str) -> None:
    if connection.autocommit and connection.info.transaction_status.name == "IDLE":
        raise RuntimeError(_NO_TRANSACTION + f"Use `{keyword} connection.transaction():`.")


@lru_cache(maxsize=256)
def _sqlalchemy_text(statement: str) -> Any:
    from sqlalchemy import text

    return text(statement)


def _wrong_kind(transaction: object) -> TypeError:
    if is_django_connection(transaction):
        return TypeError(
            "Django's transactions cannot be awaited. Call the method's _sync twin inside `transaction.atomic()`, "
            "in a plain function. Async code can call that function through sync_to_async."
        )
    return TypeError(
        f"Cannot write in a {type(transaction).__name__} this way. Await the method with an asyncpg connection, "
        "psycopg's AsyncConnection, or SQLAlchemy's AsyncSession or AsyncConnection. Call its _sync twin with "
        "django.db.connection, a sqlite3 or psycopg 3 connection, or SQLAlchemy's Session or Connection."
    )
