"""The outbox and the inbox in SQLite and PostgreSQL."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from redrive.errors import ConfigError
from redrive.outbox.events import Hold, Packed, Row, State, freed_lanes
from redrive.outbox.stores.base import BATCH_BYTES, VERSION, InboxStore, LeaseLost, OutboxStore, Store
from redrive.outbox.stores.driver import Driver, Statement
from redrive.outbox.stores.schema import BLOCKING, COMMENT, REGISTRY, TableSchema, inbox_schema, outbox_schema
from redrive.outbox.stores.transactions import execute, execute_sync
from redrive.telemetry.events import Noted
from redrive.telemetry.logs import log_event
from redrive.values import refuse_newer

if TYPE_CHECKING:
    from sqlalchemy import MetaData, Table

_INSUFFICIENT_PRIVILEGE = "42501"
# PostgreSQL answers with this when the role may use no schema on its search path.
_NO_SCHEMA = "3F000"


class _Table(Store):
    def __init__(self, driver: Driver, schema: TableSchema) -> None:
        name = schema.name
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,49}", name):
            raise ConfigError(f"A table's name takes up to 50 small letters, digits and underscores; got {name!r}.")
        self._driver, self._schema, self._name, self._table = driver, schema, name, f'"{name}"'
        self._register = (
            f"INSERT INTO redrive_tables (name, version) VALUES ('{name}', {VERSION}) ON CONFLICT DO NOTHING"
        )

    async def close(self) -> None:
        await self._driver.close()

    def ddl(self) -> list[str]:
        return [*REGISTRY.ddl(self._driver), *self._schema.ddl(self._driver), self._register]

    def sqlalchemy_table(self, metadata: "MetaData") -> "Table":
        REGISTRY.sqlalchemy_table(metadata)
        return self._schema.sqlalchemy_table(metadata)

    async def prepare(self) -> None:
        try:
            await self._create_what_is_missing()
        except Exception as error:
            if getattr(error, "sqlstate", None) not in (_INSUFFICIENT_PRIVILEGE, _NO_SCHEMA):
                raise
            raise ConfigError(
                f"The database role cannot set up {self._name}: {error}. Have a role that may create tables run the "
                f"statements from ddl(). Then grant this one SELECT, INSERT, UPDATE and DELETE on {self._name} and "
                "redrive_tables."
            ) from None

    async def _create_what_is_missing(self) -> None:
        """Looks before it creates, since even CREATE TABLE IF NOT EXISTS needs the right to create."""
        driver, name = self._driver, self._name
        if not await self._exists(REGISTRY.name):
            await driver.create(REGISTRY.ddl(driver))
        if registered := await driver.read("version", "redrive_tables WHERE name = :name", {"name": name}):
            refuse_newer(registered[0][0], VERSION, f"The table {name}")
        if not await self._exists(name):
            if registered:
                log_event(
                    Noted(f"The table {name} was dropped, and its rows are lost. It is being created again.", True)
                )
            await driver.create([*self._schema.ddl(driver), *driver.guard(name), self._register])
            return
        if not registered:
            await self._refuse_foreign_table()
            await driver.write((self._register, {}))
        await driver.guard_old_table(name, COMMENT)

    async def _refuse_foreign_table(self) -> None:
        """Refuses a table of the team's own that has this name, which must not be registered or written to."""
        found = await self._driver.read("name", self._driver.list_columns, {"name": self._name})
        if missing := {column.name for column in self._schema.columns} - {name for (name,) in found}:
            raise ConfigError(
                f"The table {self._name} exists, but is not redrive's: it has no column {min(missing)}. "
                "Give table= a name that is free, and redrive will create it."
            )

    async def _exists(self, table: str) -> bool:
        return bool(await self._driver.read("1", self._driver.find_table, {"name": table}))


class SqlOutbox(_Table, OutboxStore):
    """An outbox in a SQL table."""

    longest_poll = 0.05
    lease = 5.0

    def __init__(self, driver: Driver, name: str) -> None:
        super().__init__(driver, outbox_schema(name))
        self._insert = f"INSERT INTO {self._table} (lane, created, size, payload) {driver.new_events}"

    async def add(self, transaction: Any, events: Sequence[Packed]) -> None:
        if events:
            await execute(transaction, self._insert, self._driver.values_of(events))

    def add_sync(self, transaction: Any, events: Sequence[Packed]) -> None:
        if events:
            execute_sync(transaction, self._insert, self._driver.values_of(events))

    async def lead(self, term: str, seconds: float) -> bool:
        now = self._driver.now
        claim = f"""UPDATE redrive_tables SET leader = :term, lease_ends = {now} + :seconds
            WHERE name = :name AND (leader = :term OR lease_ends <= {now})"""
        return bool(await self._driver.write((claim, {"term": term, "seconds": seconds, "name": self._name})))

    async def oldest(self, state: State, limit: int) -> list[Row]:
        # The test is a range, so that the planner must use the index on both columns to get this order.
        return await self._rows("state BETWEEN :state AND :state ORDER BY state, id", limit, state=state)

    async def due(self, now: float, limit: int) -> list[Row]:
        return await self._rows("due <= :now ORDER BY due", limit, now=now)

    async def _rows(self, choice: str, limit: int, **values: object) -> list[Row]:
        source = f"""(SELECT *, sum(size) OVER (ORDER BY id) - size AS earlier
            FROM (SELECT * FROM {self._table} WHERE {choice} LIMIT {limit:d}) AS chosen) AS sized
            WHERE earlier < {BATCH_BYTES}"""
        rows = await self._driver.read(", ".join(Row.__struct_fields__), source, values)
        return sorted((Row(*row) for row in rows), key=lambda row: row.id)

    async def blocked(self, lanes: Collection[int]) -> set[int]:
        source = f"{self._table} WHERE {BLOCKING} AND lane {self._driver.among('lanes')}"
        return {lane for (lane,) in await self._driver.read("lane", source, {"lanes": list(lanes)})}

    async def settle(self, term: str, done: Sequence[Row], holds: Sequence[Hold]) -> None:
        table, among = self._table, self._driver.among("these")
        lease = {"name": self._name, "term": term}
        leading = "EXISTS (SELECT 1 FROM redrive_tables WHERE name = :name AND leader = :term)"
        changes: list[Statement] = []
        if freed := list(freed_lanes(done, holds)):
            release = f"UPDATE {table} SET state = 'ready' WHERE state = 'behind' AND lane {among}"
            changes.append((release, {"these": freed}))
        if done:
            changes.append((f"DELETE FROM {table} WHERE id {among}", {"these": [row.id for row in done]}))
        if leaving := [hold.id for hold in holds if hold.left_lane is not None]:
            changes.append((f"UPDATE {table} SET lane = NULL WHERE id {among}", {"these": leaving}))
        alike = defaultdict(list)
        for hold in holds:
            alike[hold.state, hold.tries, hold.due, hold.error].append(hold.id)
        update = f"""UPDATE {table} SET state = :state, tries = :tries, due = :due, error = :error
            WHERE id {among} AND state <> 'discarded'"""
        for (state, tries, due, error), ids in alike.items():
            changes.append((update, {"state": state, "tries": tries, "due": due, "error": error, "these": ids}))
        fenced = [(f"{change} AND {leading}", {**values, **lease}) for change, values in changes]
        # Writing the lease's row first holds off a new leader until we have committed. Writing it last tells us
        # whether the lease was ours.
        fence = ("UPDATE redrive_tables SET leader = leader WHERE name = :name AND leader = :term", lease)
        if not await self._driver.write(fence, *fenced, fence):
            raise LeaseLost

    async def decide(self, id: str, state: State) -> bool:
        if not re.fullmatch(r"[0-9]{1,18}", id):
            return False
        update = (
            f"UPDATE {self._table} SET state = :state, due = 0 WHERE id = :id AND state IN ('deferred', 'set_aside')"
        )
        return bool(await self._driver.write((update, {"state": state, "id": int(id)})))

    async def measure(self) -> tuple[int, float | None, int, int]:
        counts = f"(SELECT state, count(*) AS events FROM {self._table} GROUP BY state) AS counts"
        by_state = {row[0]: row[1] for row in await self._driver.read("state, events", counts, {})}
        first = await self._driver.read("created", f"(SELECT created FROM {self._table} ORDER BY id LIMIT 1) AS it", {})
        oldest = first[0][0] if first else None
        return sum(by_state.values()), oldest, by_state.get("deferred", 0), by_state.get("set_aside", 0)


class SqlInbox(_Table, InboxStore):
    """An inbox in a SQL table."""

    def __init__(self, driver: Driver, name: str) -> None:
        super().__init__(driver, inbox_schema(name))
        # Without a WHERE, SQLite would take ON for the start of a join's condition.
        self._insert = f"""INSERT INTO {self._table} (digest, expires)
            SELECT value, CAST(:expires AS DOUBLE PRECISION) FROM {driver.new_digests}
            WHERE true ON CONFLICT DO NOTHING RETURNING digest"""

    async def mark(self, transaction: Any, digests: Sequence[str], expires: float) -> list[str]:
        return await execute(transaction, self._insert, {"digests": json.dumps(digests), "expires": expires})

    def mark_sync(self, transaction: Any, digests: Sequence[str], expires: float) -> list[str]:
        return execute_sync(transaction, self._insert, {"digests": json.dumps(digests), "expires": expires})

    async def prune(self, now: float, limit: int) -> int:
        expired = f"SELECT digest FROM {self._table} WHERE expires < :now ORDER BY expires LIMIT {limit:d}"
        return await self._driver.write((f"DELETE FROM {self._table} WHERE digest IN ({expired})", {"now": now}))
