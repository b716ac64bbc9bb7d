"""A user's program, which is only type-checked: here with the source, and in test_installs.py with the wheel.

Strict mypy reports an `ignore` that hides nothing, so each of those asserts that a mistake is caught.
"""

from typing import assert_type

import redrive
from redrive import App, Backoff, Breaker, Guard, Message, Policy, Retry, Rule, Runtime
from redrive.codecs import Avro, CloudEvents
from redrive.control import Endpoints
from redrive.deadletters import Filter
from redrive.outbox import Inbox
from redrive.rabbitmq import Queue
from redrive.testing import Kit, Try

app = App("billing")
payments = Guard("payments", timeout=2, breaker=Breaker())


@payments
async def charge(pence: int) -> str:
    return str(pence)


@payments.with_fallback(lambda failure: 0)
def balance(account: str) -> int:
    return len(account)


@app.consumer(Queue("orders"), policy=Policy(Rule(ValueError, Retry(2, Backoff(1)))), codec=CloudEvents())
async def bill(pence: int, message: Message) -> None:
    assert_type(message.key, bytes | None)
    assert_type(message.attempt, int)
    assert_type(await charge(pence), str)
    assert_type(balance("a"), int)
    assert_type(await Inbox("sqlite:///a.db", "a").first_time(None, message), bool)
    assert_type((await Endpoints(app).ready()).status, int)


async def main() -> None:
    async with app.running("sqlite:///redrive.db") as running:
        assert_type(running, Runtime)
    assert_type(redrive.App("other"), App)
    assert_type(redrive.rabbitmq.Queue("orders"), Queue)
    with Kit(app) as kit:
        assert_type(kit.tries[0], Try)


async def mistakes(message: Message) -> None:
    await charge("5")  # type: ignore[arg-type]
    await bill("5", message)  # type: ignore[arg-type]
    balance()  # type: ignore[call-arg]
    app.consumer("orders", order="keys")  # type: ignore[arg-type]
    app.publish("receipts", {})  # type: ignore[unused-coroutine]
    Guard("users", timeout="1")  # type: ignore[arg-type]
    Retry("3")  # type: ignore[arg-type]
    Avro(no_such_option=1)  # type: ignore[call-arg]
    Filter(no_such_field=1)  # type: ignore[call-arg]
    print(redrive.NoSuchName)  # type: ignore[attr-defined]
