"""Fixtures for the tests of control, telemetry and the console."""

import asyncio
import tempfile
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from redrive import App, Backoff, Policy, Retry, Rule
from redrive.control.fleet import Fleet
from redrive.control.overview import outcome_of
from redrive.control.protocol import Request
from tests.scenarios.waiting import DEADLINE

TOKEN = "a-token-that-is-long-enough"
SLOWLY = Policy(Rule(Exception, Retry(5, Backoff(3600))))


@pytest.fixture(autouse=True)
def runtime_folder(monkeypatch):
    # Not under tmp_path, which is too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("REDRIVE_RUNTIME_DIR", folder)
        monkeypatch.delenv("REDRIVE_CONTROL_TOKEN", raising=False)
        yield folder


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/broker.db"


class Shop:
    """An app whose handler raises `errors[body]`, if there is one, and otherwise notes the body."""

    def __init__(self, policy=SLOWLY, **settings):
        self.app, self.handled, self.errors = App("billing", **settings), [], {}

        @self.app.consumer("orders", policy=policy)
        async def bill(body: bytes):
            if error := self.errors.get(body):
                raise error
            self.handled.append(body)

    async def send(self, *bodies, key=None):
        await asyncio.gather(*(self.app.publish("orders", body, key=key) for body in bodies))


async def order(url, action, **fields):
    request = Request(action, by="ann", **fields)
    return outcome_of(request, await Fleet("billing", url).ask(request))


async def eventually(ask):
    deadline = time.monotonic() + DEADLINE
    while not (answer := await ask()):
        assert time.monotonic() < deadline, "The condition did not come true in time."
        await asyncio.sleep(0.05)
    return answer


def samples(text, name, **labels):
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [sample.value for sample in found if sample.name == name and labels.items() <= sample.labels.items()]
