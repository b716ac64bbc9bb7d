"""The table that the contenders fill, and the one statement with which they fill it."""

from collections.abc import Sequence

import asyncpg

from benchmarks.harness import Job
from benchmarks.harness.data import Order

COLUMNS = ("number", "luck", "customer", "pence")
# Autovacuum is off, since it would fall within some runs and not others.
CREATE = """
CREATE TABLE orders (number int PRIMARY KEY, luck int NOT NULL, customer text NOT NULL, pence int NOT NULL)
WITH (autovacuum_enabled = false)
"""
REFUSE_BAD_ROWS = "ALTER TABLE orders ADD CHECK (luck <> 0)"
UPSERT = """
INSERT INTO orders SELECT * FROM unnest($1::int[], $2::int[], $3::text[], $4::int[])
ON CONFLICT (number) DO UPDATE SET luck = excluded.luck, customer = excluded.customer, pence = excluded.pence
"""


def is_bad(order: Order) -> bool:
    """Whether `REFUSE_BAD_ROWS` refuses the order, as it does one in a thousand."""
    return order.luck == 0


def open_pool(job: Job) -> asyncpg.Pool:
    async def keep_session(_connection: asyncpg.Connection) -> None:
        """By default the pool spends a round trip on resetting each connection that it gets back."""

    size = job["connections"]
    return asyncpg.create_pool(job["database"], min_size=size, max_size=size, reset=keep_session)


async def upsert(pool: asyncpg.Pool, orders: Sequence[Order]) -> None:
    await pool.execute(
        UPSERT,
        [order.number for order in orders],
        [order.luck for order in orders],
        [order.customer for order in orders],
        [order.pence for order in orders],
    )


async def upsert_good_rows(pool: asyncpg.Pool, orders: Sequence[Order]) -> dict[int, Exception]:
    """Stores the rows that PostgreSQL takes, and returns its error for each of the others, by index.

    The error's detail quotes the row, as in "Failing row contains (17, ...", so no search is needed.
    """
    refused: dict[int, Exception] = {}
    start = 0
    while start < len(orders):
        try:
            await upsert(pool, orders[start:])
            break
        except asyncpg.CheckViolationError as error:
            number = int(error.detail.partition("(")[2].partition(",")[0])
            index = [order.number for order in orders].index(number)
            refused[index] = error
        # PostgreSQL stops at the first bad row, so those before it are good.
        await upsert(pool, orders[start:index])
        start = index + 1
    return refused
