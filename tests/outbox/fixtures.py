"""Firestore for a test, and waiting on a condition."""

import asyncio
import inspect
import uuid
from dataclasses import dataclass

import pytest

from tests.outbox.firestore_standin import GIVEN_EMULATOR, StandIn


@dataclass
class Firestore:
    project: str
    standin: StandIn | None


def _serve(monkeypatch, emulator):
    project = f"test-{uuid.uuid4().hex[:12]}"
    if emulator:
        yield Firestore(project, None)
        return
    with StandIn() as standin:
        monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", standin.host)
        yield Firestore(project, standin)


@pytest.fixture
def firestore(monkeypatch):
    """The emulator at FIRESTORE_EMULATOR_HOST, or else the stand-in."""
    yield from _serve(monkeypatch, GIVEN_EMULATOR)


@pytest.fixture
def faulty_firestore(monkeypatch):
    """Always the stand-in, since only it can fail on demand."""
    yield from _serve(monkeypatch, None)


async def eventually(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while True:
            found = condition()
            if found := await found if inspect.isawaitable(found) else found:
                return found
            await asyncio.sleep(0.02)
