"""The SQL tables, described once and given either as DDL or as SQLAlchemy's `Table`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from redrive.outbox.stores.driver import Driver

if TYPE_CHECKING:
    from sqlalchemy import MetaData, Table

BLOCKING = "state IN ('deferred', 'set_aside', 'discarded')"
# On PostgreSQL, a table that has no comment is from an earlier release, and still needs its guard against dropping.
COMMENT = "Used by redrive."


class Column(NamedTuple):
    """One column of a table."""

    name: str
    type: Literal["IDENTITY", "BIGINT", "INTEGER", "DOUBLE PRECISION", "TEXT"]
    nullable: bool = False
    default: str | None = None


class Index(NamedTuple):
    """An index, which is partial if it has `where`."""

    name: str
    columns: tuple[str, ...]
    where: str | None = None


@dataclass(frozen=True, slots=True)
class TableSchema:
    """One table. Its first column is its primary key. A queue's rows are deleted soon after they are added."""

    name: str
    columns: tuple[Column, ...]
    indexes: tuple[Index, ...] = ()
    is_queue: bool = False

    def ddl(self, driver: Driver) -> list[str]:
        """Returns the statements that create the table and its indexes."""
        key, *others = self.columns
        columns = [f"{key.name} {driver.identity if key.type == 'IDENTITY' else f'{key.type} NOT NULL PRIMARY KEY'}"]
        for column in others:
            default = f" DEFAULT {column.default}" if column.default else ""
            columns.append(f"{column.name} {column.type}{'' if column.nullable else ' NOT NULL'}{default}")
        settings = driver.queue_settings if self.is_queue else ""
        statements = [f'CREATE TABLE IF NOT EXISTS "{self.name}" ({", ".join(columns)}) {settings}'.rstrip()]
        for name, indexed, where in self.indexes:
            condition = f" WHERE {where}" if where else ""
            statements.append(f'CREATE INDEX IF NOT EXISTS {name} ON "{self.name}" ({", ".join(indexed)}){condition}')
        return statements + driver.comment_on(self.name, COMMENT)

    def sqlalchemy_table(self, metadata: "MetaData") -> "Table":
        """Adds the table to `metadata`, and returns it."""
        import sqlalchemy as sa

        # SQLite counts up only a key of the type INTEGER.
        identity = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
        types: dict[str, Any] = {
            "IDENTITY": identity,
            "BIGINT": sa.BigInteger(),
            "INTEGER": sa.Integer(),
            "DOUBLE PRECISION": sa.Double().with_variant(sa.REAL(), "sqlite"),
            "TEXT": sa.Text(),
        }
        parts: list[Any] = [
            sa.Column(
                column.name,
                types[column.type],
                *([sa.Identity(always=True)] if column.type == "IDENTITY" else []),
                primary_key=column is self.columns[0],
                nullable=column.nullable,
                server_default=sa.text(column.default) if column.default else None,
            )
            for column in self.columns
        ]
        for name, indexed, where in self.indexes:
            condition = sa.text(where) if where else None
            parts.append(sa.Index(name, *indexed, postgresql_where=condition, sqlite_where=condition))
        # Without AUTOINCREMENT, SQLite would give a sent event's id to a new one.
        options: dict[str, Any] = {"sqlite_autoincrement": True} if self.is_queue else {}
        return sa.Table(self.name, metadata, *parts, comment=COMMENT, keep_existing=True, **options)


# A row for each outbox and inbox holds its format's version and, for an outbox, the relay's lease.
REGISTRY = TableSchema(
    "redrive_tables",
    (
        Column("name", "TEXT"),
        Column("version", "INTEGER"),
        Column("leader", "TEXT", nullable=True),
        Column("lease_ends", "DOUBLE PRECISION", default="0"),
    ),
)


def outbox_schema(name: str) -> TableSchema:
    """Describes an outbox's table."""
    columns = (
        Column("id", "IDENTITY"),
        Column("lane", "BIGINT", nullable=True),
        Column("state", "TEXT", default="'ready'"),
        Column("tries", "INTEGER", default="0"),
        Column("due", "DOUBLE PRECISION", nullable=True),
        Column("error", "TEXT", nullable=True),
        Column("created", "DOUBLE PRECISION"),
        Column("size", "INTEGER"),
        Column("payload", "TEXT"),
    )
    indexes = (
        Index(f"{name}_state", ("state", "id")),
        Index(f"{name}_blocking", ("lane",), BLOCKING),
        Index(f"{name}_behind", ("lane", "state"), "state = 'behind'"),
        Index(f"{name}_due", ("due",), "due IS NOT NULL"),
    )
    return TableSchema(name, columns, indexes, is_queue=True)


def inbox_schema(name: str) -> TableSchema:
    """Describes an inbox's table."""
    columns = (Column("digest", "TEXT"), Column("expires", "DOUBLE PRECISION"))
    return TableSchema(name, columns, (Index(f"{name}_expires", ("expires",)),))
