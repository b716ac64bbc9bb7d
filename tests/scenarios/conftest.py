"""The harnesses by name, for tests outside the conformance suite. Each gives `broker` a `harness` fixture."""

import pytest

from tests.scenarios.brokers.kafka import KafkaHarness
from tests.scenarios.brokers.memory import MemoryHarness
from tests.scenarios.brokers.postgres import PostgresHarness
from tests.scenarios.brokers.rabbitmq import RabbitHarness
from tests.scenarios.brokers.sqlite import SqliteHarness


class RabbitWithAudit(RabbitHarness):
    def planned(self, kind):
        audits = {consumer.subscription.audit for app in self.apps for consumer in app.consumers}
        return super().planned(kind) | (audits if kind == "queue" else set())


HARNESSES = {
    "memory": MemoryHarness,
    "sqlite": SqliteHarness,
    "postgres": PostgresHarness,
    "kafka": KafkaHarness,
    "rabbitmq": RabbitWithAudit,
}


@pytest.fixture
async def broker(harness):
    async with harness.opened():
        yield harness
