"""Runs the migrations. redrive's plugin keeps autogenerate away from the outbox and the inbox."""

from alembic import context
from sqlalchemy import create_engine
from store.database import DATABASE_URL
from store.models import Base

with create_engine(DATABASE_URL).connect() as connection:
    context.configure(connection, target_metadata=Base.metadata)
    with context.begin_transaction():
        context.run_migrations()
