"""A receiver that ends is closed and replaced, and the consumer goes on where it was."""

import asyncio
from unittest.mock import patch

import pytest

from redrive import Message
from redrive.errors import BrokerUnreachable
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key, first_times
from redrive.testing.conformance.needs import needs_order
from redrive.testing.conformance.waiting import until


@pytest.mark.parametrize("unreachable", [False, True], ids=["asked to", "cut off"])
@needs_order
async def test_a_member_rejoins_with_no_message_lost_and_no_try_spent(broker: Harness, unreachable: bool) -> None:
    app, key, gate = broker.app(grace=0.1), among(4), asyncio.Event()
    began, handled, cancelled = [], [], []

    @app.consumer(broker.topic)
    async def handle(number: int, message: Message) -> None:
        began.append(message.attempt)
        try:
            if number >= 20:
                await gate.wait()
        except asyncio.CancelledError:
            cancelled.append(number)
            raise
        handled.append(number)

    await broker.fill(app, range(40), key=key)
    runtime = broker.running(app)
    transport = broker.client_of(runtime).transport
    with patch.object(transport, "receive", wraps=transport.receive) as receive:
        async with runtime:
            await until(lambda: len(began) == 24)
            (listener,) = [call.args[1] for call in receive.call_args_list if not call.kwargs["retries"]]
            listener.ended(BrokerUnreachable("The line is dead") if unreachable else None)
            await until(lambda: len(cancelled) == 4)
            gate.set()
            await until(lambda: len(set(handled)) == 40)
            await broker.idle(runtime)
            await until(lambda: not runtime.not_ready())
    assert receive.call_args.kwargs["previous"]
    assert by_key(first_times(handled), key) == by_key(range(40), key)
    assert unreachable or len(handled) == 40
    assert set(began) == {1}


async def test_deploys_during_long_messages_make_none_a_suspect(broker: Harness) -> None:
    """A suspect would run alone, so the two would never be seen running together."""
    app, attempts = broker.app(grace=0), []

    @app.consumer(broker.topic)
    async def handle(number: int, message: Message) -> None:
        attempts.append(message.attempt)
        await asyncio.Event().wait()

    await broker.fill(app, range(2), key=str)
    for turn in (1, 2, 3):
        async with broker.running(app):
            await until(lambda turn=turn: len(attempts) == 2 * turn)
    assert set(attempts) == {1}
