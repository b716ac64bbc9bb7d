import pytest

from tests.kafka.rig import Rig


@pytest.fixture
async def rig(kafka_url):
    async with Rig(kafka_url) as rig:
        yield rig
