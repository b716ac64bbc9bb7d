"""Creates the store's tables, the outbox and the inbox."""

import sqlalchemy as sa
from alembic import op
from store.database import inbox, outbox

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "orders",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("customer", sa.String, nullable=False),
        sa.Column("pence", sa.Integer, nullable=False),
        sa.Column("state", sa.String, nullable=False),
    )
    op.create_table(
        "invoices",
        sa.Column("order_id", sa.String, primary_key=True),
        sa.Column("pence", sa.Integer, nullable=False),
        sa.Column("state", sa.String, nullable=False),
    )
    op.create_table(
        "customers",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("points", sa.Integer, nullable=False),
    )
    # The API may then add events before any worker has run, and neither needs the right to create tables.
    for statement in (*outbox.ddl(), *inbox.ddl()):
        op.execute(statement)
