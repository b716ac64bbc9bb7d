"""Every test that asks for `shop` runs once on each broker, unless it is marked with some."""

import asyncio
from contextlib import aclosing

import pytest

from redrive import DeadLetter, Message, Policy, Rule
from redrive.deadletters import DeadLetters, Filter
from tests.scenarios.brokers.kafka import KafkaHarness
from tests.scenarios.brokers.memory import MemoryHarness
from tests.scenarios.brokers.rabbitmq import RabbitHarness
from tests.scenarios.brokers.sqlite import SqliteHarness


class RabbitWithAudit(RabbitHarness):
    def planned(self, kind):
        audits = {consumer.subscription.audit for app in self.apps for consumer in app.consumers}
        return super().planned(kind) | (audits if kind == "queue" else set())


class KafkaLeftEmpty(KafkaHarness):
    async def run(self, app, *arguments, **options):
        """A member that closes while it is still joining stays in its group until its session ends.

        A replay would take it for a running consumer, and wait for the verdict of a trial.
        """
        result = await super().run(app, *arguments, **options)
        async with asyncio.timeout(60):
            for consumer in app.consumers:
                while await self._adapter.letter_box(consumer.subscription).attended():
                    await asyncio.sleep(0.1)
        return result


HARNESSES = {"memory": MemoryHarness, "sqlite": SqliteHarness, "kafka": KafkaLeftEmpty, "rabbitmq": RabbitWithAudit}


def on(*brokers):
    return pytest.mark.parametrize("harness", brokers, indirect=True)


def pytest_generate_tests(metafunc):
    chosen = any(mark.args[0] == "harness" for mark in metafunc.definition.iter_markers("parametrize"))
    if "harness" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("harness", HARNESSES, indirect=True)


class Shop:
    """An app whose handler fails until it is `fixed`."""

    def __init__(self, broker, name="billing", source=None, policy=None, **settings):
        self.broker = broker
        self.app = broker.app(name)
        self.fixed = False
        self.tried = []
        self.handled = []

        @self.app.consumer(source or broker.topic, policy=policy or Policy(Rule(Exception, DeadLetter())), **settings)
        async def handle(message: Message):
            self.tried.append(message)
            if not self.fixed:
                raise ValueError(f"order {len(self.tried)} has no price")
            self.handled.append(message)

        self.subscription = self.app.consumers[0].subscription
        self.letters = DeadLetters(broker._adapter, self.app.consumers)

    async def fail(self, count):
        await self.broker.run(self.app, range(count))

    async def drain(self):
        """Starts the mended app, and returns the numbers that it has handled."""
        self.fixed = True
        await self.broker.run(self.app)
        return self.numbers()

    def numbers(self):
        return sorted(int(message.body) for message in self.handled)

    async def listed(self, **conditions):
        async with aclosing(self.letters.browse(Filter(**conditions))) as batches:
            return [found.letter async for batch in batches for found in batch]

    async def until_listed(self, count):
        async with asyncio.timeout(60):
            while len(letters := await self.listed()) < count:
                await asyncio.sleep(0.1)
        return letters


@pytest.fixture
def harness(request, tmp_path):
    return HARNESSES[request.param](request, tmp_path)


@pytest.fixture
async def broker(harness):
    async with harness.opened():
        yield harness


@pytest.fixture
def shop(broker):
    return Shop(broker)
