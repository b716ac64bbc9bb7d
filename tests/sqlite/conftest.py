import pytest

from tests.sqlite.support import File


@pytest.fixture
async def file(tmp_path):
    file = File(tmp_path / "broker.db")
    yield file
    await file.close()
