"""Fixtures for the tests of control, telemetry and the console."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from redrive import App, Backoff, Policy, Retry, Rule
from redrive.cli.connection import connected
from redrive.control.fleet import Fleet
from redrive.control.overview import view_consumers
from redrive.control.protocol import Request
from redrive.telemetry.health import Health
from tests.scenarios.waiting import DEADLINE

SLOWLY = Policy(Rule(Exception, Retry(5, Backoff(3600))))


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/broker.db"


@pytest.fixture
def quick_heartbeats(monkeypatch):
    """For tests that wait for several heartbeats of an app in their own process, and are not about their timing."""
    monkeypatch.setattr("redrive.control.member.HEARTBEAT_INTERVAL", 0.5)


class Shop:
    """An app whose handler raises `errors[body]`, if there is one, and otherwise notes the body."""

    def __init__(self, policy=SLOWLY, consumer=None, **settings):
        self.app, self.handled, self.errors = App("billing", **settings), [], {}

        @self.app.consumer("orders", policy=policy, **consumer or {})
        async def bill(body: bytes):
            if error := self.errors.get(body):
                raise error
            self.handled.append(body)

    async def send(self, *bodies, key=None):
        await asyncio.gather(*(self.app.publish("orders", body, key=key) for body in bodies))


@asynccontextmanager
async def fleet_at(url):
    app = Shop().app
    async with connected(app.broker(url, None, Health(), declare=False)) as broker:
        yield Fleet(app.name, app.consumers, broker)


async def view(url, is_met=lambda found: found.processes):
    """Returns the first consumer as `status` shows it, once the heartbeats meet the condition."""

    async def look():
        (found, *_) = view_consumers(["orders.billing"], (await fleet.look()).answers, {})
        return is_met(found) and found

    async with fleet_at(url) as fleet:
        return await eventually(look)


async def order(url, action, **fields):
    """Gives an order, once some process has written a heartbeat."""

    async def is_listed():
        return (await fleet.look()).answers

    async with fleet_at(url) as fleet:
        await eventually(is_listed)
        return await fleet.order(Request(action, by="ann", **fields))


async def eventually(ask):
    deadline = time.monotonic() + DEADLINE
    while not (answer := await ask()):
        assert time.monotonic() < deadline, "The condition did not come true in time."
        await asyncio.sleep(0.05)
    return answer


def samples(text, name, **labels):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [sample.value for sample in found if sample.name == name and labels.items() <= sample.labels.items()]
