"""A delayed message runs once it is due and no sooner, and holds up no other."""

import time
from datetime import timedelta

from redrive import App, Message
from redrive.brokers.shared.delays import DUE_HEADER
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.waiting import ROUNDING, until

MONTH = timedelta(days=31)
# It takes more than one hop.
SHORT = 1.6


def recording_app(broker: Harness, seen: dict[str, list[tuple[float, Message]]], **settings: int) -> App:
    app, broker.delays = broker.app(), True

    @app.consumer(broker.topic, **settings)  # type: ignore[arg-type]
    async def handle(name: str, message: Message) -> None:
        seen.setdefault(name, []).append((time.time(), message))

    return app


async def test_a_short_delay_and_no_delay_pass_more_long_ones_than_fit_in_memory(broker: Harness) -> None:
    seen = {}
    app = recording_app(broker, seen, max_messages=80)
    async with broker.running(app):
        for confirmation in [app.publish(broker.topic, "long", key="a", delay=MONTH) for _ in range(200)]:
            await confirmation
        await app.publish(broker.topic, "now", key="a")
        await until(lambda: "now" in seen)
        sent_at = time.time()
        await app.publish(broker.topic, "short", key="a", headers={"mine": "1"}, delay=SHORT)
        await until(lambda: "short" in seen)
    ((ran_at, message),) = seen["short"]
    assert ran_at - sent_at >= SHORT - ROUNDING
    assert (message.attempt, message.replayed, message.key, message.headers["mine"]) == (1, False, b"a", b"1")
    assert "long" not in seen


async def test_a_delay_outlives_a_restart(broker: Harness) -> None:
    seen = {}
    async with broker.running(app := recording_app(broker, seen)):
        sent_at = time.time()
        await app.publish(broker.topic, "short", key="a", delay=1)
        await app.publish(broker.topic, "now", key="a")
        await until(lambda: "now" in seen)
    async with broker.running(app):
        await until(lambda: "short" in seen)
    assert seen["short"][0][0] - sent_at >= 1 - ROUNDING


async def test_a_message_with_a_malformed_due_time_runs_at_once(broker: Harness) -> None:
    seen = {}
    values = [None, b"", b"soon", b"-5", b"1e99", b"\xff", b"9" * 15, b"9" * 5000, b"1"]
    async with broker.running(app := recording_app(broker, seen)):
        for value in values:
            await app.publish(broker.topic, "odd", key="a", headers={DUE_HEADER: value})
        await until(lambda: len(seen.get("odd", ())) == len(values))
    assert {message.headers[DUE_HEADER] for _, message in seen["odd"]} == set(values)
