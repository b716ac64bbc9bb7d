"""An Alembic plugin that keeps autogenerate from dropping redrive's tables, which are in nobody's models.

Alembic loads it through an entry point while it is itself being imported, so nothing of Alembic's is imported up here.
"""

import logging
import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

_PRIMARY_KEYS = ("id", "digest", "name")
_log = logging.getLogger("alembic.autogenerate.redrive")


class _Plugin(ModuleType):
    """The entry point's target. Alembic 1.18.0 expects a collection of modules, and 1.20 a single module."""

    def __iter__(self) -> Iterator[ModuleType]:
        yield self

    def setup(self, plugin: Any) -> None:
        from alembic.util import DispatchPriority

        plugin.add_autogenerate_comparator(_keep_our_tables, "schema", priority=DispatchPriority.LAST)


plugin = _Plugin(__name__)


def register_with_older_alembic() -> None:
    """Does the plugin's work in an Alembic before 1.18, which loads no plugins, if this process is running one."""
    if "alembic" in sys.modules and "alembic.runtime.plugins" not in sys.modules:
        from alembic.autogenerate import comparators

        comparators.dispatch_for("schema")(_keep_our_tables)


def _keep_our_tables(context: Any, upgrade: Any, schemas: object) -> None:
    """Takes the dropping of our tables, and of their indexes, out of a new revision."""
    from alembic.operations.ops import AlterColumnOp, DropTableOp, ModifyTableOps
    from sqlalchemy import column, select, table

    @cache
    def registered_names(schema: str | None) -> set[str]:
        if not context.inspector.has_table("redrive_tables", schema=schema):
            return set()
        return set(context.connection.scalars(select(table("redrive_tables", column("name"), schema=schema))))

    def is_ours(operation: Any) -> bool:
        name, schema = operation.table_name, operation.schema
        return bool(schema == "redrive" or name.startswith("redrive_") or name in registered_names(schema))

    kept = set()
    for operation in upgrade.ops:
        if isinstance(operation, DropTableOp) and is_ours(operation):
            _log.info("Keeping table %r, which belongs to redrive", operation.table_name)
            kept.add((operation.schema, operation.table_name))
        elif isinstance(operation, ModifyTableOps) and context.dialect.name == "sqlite" and is_ours(operation):
            # With our `Table` in the models, SQLite's primary keys seem to differ from it: they have no identity, and
            # read as nullable. The ALTER COLUMN that Alembic would write for that is no SQL that SQLite knows.
            operation.ops[:] = [
                change
                for change in operation.ops
                if not (isinstance(change, AlterColumnOp) and change.column_name in _PRIMARY_KEYS)
            ]
    upgrade.ops[:] = [
        operation
        for operation in upgrade.ops
        if (getattr(operation, "schema", None), getattr(operation, "table_name", None)) not in kept
        and not (isinstance(operation, ModifyTableOps) and operation.is_empty())
    ]
