import pytest

from tests.sql.support import SqliteFile


@pytest.fixture
async def file(tmp_path):
    file = SqliteFile(tmp_path / "broker.db")
    yield file
    await file.close()
