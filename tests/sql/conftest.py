"""Every test that asks for `database` runs on SQLite and on PostgreSQL."""

import pytest

from tests.sql.support import PostgresDatabase, SqliteFile


@pytest.fixture(params=["sqlite", "postgres"])
def unopened(request, tmp_path):
    # It is not async, so that it can ask for a server's fixture.
    if request.param == "sqlite":
        return SqliteFile(tmp_path / "broker.db")
    return PostgresDatabase(request.getfixturevalue("postgres_database"))


@pytest.fixture
async def database(unopened):
    yield unopened
    await unopened.close()
