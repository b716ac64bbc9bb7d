"""Real servers for the whole suite, and repeatable property tests."""

import asyncio
import gc
import os
import socket
import uuid
from urllib.parse import urlsplit

import asyncpg
import pytest
from hypothesis import HealthCheck, settings

from tools.servers import Infinispan, Kafka, PgBouncer, Postgres, RabbitMQ

# Each test draws the same examples on every run, and a busy machine cannot fail it.
settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_collection_finish():
    """Spares the collector from walking through every module and test, again and again."""
    gc.freeze()
    gc.set_threshold(10_000)


def given_or_started(variable, server):
    if url := os.environ.get(variable):
        yield url
    else:
        with server:
            yield server.url


@pytest.fixture(scope="session")
def kafka_url():
    yield from given_or_started("KAFKA_URL", Kafka())


@pytest.fixture(scope="session")
def rabbitmq_url():
    yield from given_or_started("RABBITMQ_URL", RabbitMQ())


@pytest.fixture(scope="session")
def postgres_url():
    yield from given_or_started("POSTGRES_URL", Postgres())


@pytest.fixture(scope="session")
def infinispan_url():
    yield from given_or_started("INFINISPAN_URL", Infinispan())


@pytest.fixture
def postgres_database(postgres_url):
    """The URL of an empty database, dropped after the test."""

    async def execute(statement):
        connection = await asyncpg.connect(postgres_url)
        try:
            await connection.execute(statement)
        finally:
            await connection.close()

    name = f"test_{uuid.uuid4().hex}"
    # A loop of its own leaves the test's event loop as it is.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(execute(f"CREATE DATABASE {name} TEMPLATE template0"))
        yield urlsplit(postgres_url)._replace(path=f"/{name}").geturl()
        runner.run(execute(f"DROP DATABASE {name} WITH (FORCE)"))


@pytest.fixture
def pgbouncer_database(postgres_database):
    """The URL of `postgres_database` through PgBouncer in transaction mode."""
    with PgBouncer(postgres_database) as pooler:
        yield pooler.url


@pytest.fixture
async def data_role(postgres_database):
    """Call it once the tables exist. It returns the URL of a role that may read and write their rows, and no more."""

    async def grant():
        await owner.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {name}")
        return server._replace(netloc=f"{name}:{name}@{server.hostname}:{server.port}").geturl()

    name, server = f"role_{uuid.uuid4().hex}", urlsplit(postgres_database)
    owner = await asyncpg.connect(postgres_database)
    await owner.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{name}'")
    yield grant
    await owner.execute(f"DROP OWNED BY {name}; DROP ROLE {name}")
    await owner.close()


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening.getsockname()[1]
