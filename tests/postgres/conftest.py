import pytest

from tests.sql.support import PostgresDatabase
from tools.servers import Postgres


@pytest.fixture
async def database(postgres_database):
    database = PostgresDatabase(postgres_database)
    yield database
    await database.close()


@pytest.fixture
def server():
    """A server that the test may stop or change."""
    with Postgres() as server:
        yield server


@pytest.fixture
async def private_database(server):
    database = PostgresDatabase(server.url)
    yield database
    await database.close()
