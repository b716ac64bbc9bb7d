import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from tests.codecs.stand_in import stand_in  # noqa: F401


@pytest.fixture
def confluent_client(stand_in):  # noqa: F811
    with SchemaRegistryClient({"url": stand_in.url}) as client:
        yield client
