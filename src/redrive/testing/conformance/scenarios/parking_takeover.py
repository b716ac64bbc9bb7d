"""Parked messages keep their order through restarts, rebalances and kills, even in the middle of a release."""

import asyncio
from contextlib import AsyncExitStack

from redrive.deadletters import Filter
from redrive.testing.conformance.bank import Bank
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key, first_times
from redrive.testing.conformance.needs import needs_parking, needs_processes
from redrive.testing.conformance.processes import Processes
from redrive.testing.conformance.waiting import until

KEYS = 12
key = among(KEYS)


@needs_parking
async def test_a_restart_keeps_the_key_parked_and_one_during_its_release_repeats_nothing(broker: Harness) -> None:
    bank = Bank(broker, 0)
    await broker.run(bank.app, range(50), key="a")
    await broker.run(bank.app, range(50, 100), key="a")
    assert bank.tried == [0]
    await bank.until_parked(99)

    bank.gates[30] = gate = asyncio.Event()
    await bank.mend_and_replay()
    async with broker.running(bank.app):
        await until(lambda: 30 in bank.tried)
        await broker.publish(range(100, 150), key="a")
        # The stop begins first, so this message is the last to run.
        asyncio.get_running_loop().call_soon(gate.set)
    assert len(bank.handled) < 100
    await broker.run(bank.app, range(150, 160), key="a")
    assert bank.handled == list(range(160))


@needs_parking
async def test_members_come_and_go_during_a_release_while_new_messages_arrive(broker: Harness) -> None:
    bank = Bank(broker, *range(KEYS))
    await broker.fill(bank.app, range(600), key=key)
    gate = asyncio.Event()
    bank.gates = dict.fromkeys(range(120, 120 + KEYS), gate)
    async with AsyncExitStack() as stack:
        async with broker.running(bank.app):
            await bank.until_parked(600 - KEYS, keys=KEYS)
            await bank.mend_and_replay()
            await until(lambda: bank.gates.keys() <= set(bank.tried))
            await broker.publish(range(600, 720), key=key)
            second = await stack.enter_async_context(broker.running(bank.member()))
            gate.set()
            await broker.publish(range(720, 840), key=key)
        await broker.publish(range(840, 960), key=key)
        await broker.idle(second)
        await bank.until_lots_are_empty()
    assert by_key(bank.handled, key) == by_key(range(960), key)


@needs_parking
async def test_keys_are_freed_whichever_member_parked_them_or_handles_their_replays(broker: Harness) -> None:
    bank = Bank(broker, *range(KEYS))
    await broker.fill(bank.app, range(60), key=key)
    async with broker.running(bank.app) as first:
        await bank.until_parked(60 - KEYS, keys=KEYS)
        async with broker.running(bank.member()) as second:
            await broker.until_shared(first, second)
            await broker.publish(range(60, 120), key=key)
            await bank.until_parked(120 - KEYS, keys=KEYS)
            await bank.mend_and_replay()
            await until(lambda: len(bank.handled) >= 120)
    assert by_key(first_times(bank.handled), key) == by_key(range(120), key)


@needs_parking
@needs_processes
async def test_kills_while_parking_and_during_a_release_lose_and_reorder_nothing(
    broker: Harness, processes: Processes
) -> None:
    bank = Bank(broker)
    await broker.fill(bank.app, range(300), key="a")
    process = await processes.start(bad=[0])
    await bank.until_parked(299)
    await broker.publish(range(300, 600), key="a")
    await processes.kill(process)

    process = await processes.start(bad=[0], hang=[200])
    await bank.letters.discard(Filter(), by="ann")
    await until(lambda: 200 in processes.numbers("began"))
    await broker.publish(range(600, 700), key="a")
    await processes.kill(process)

    assert await processes.finish() == 0
    assert first_times(processes.numbers("succeeded")) == list(range(1, 700))
    assert await bank.dead() == []
    await bank.until_lots_are_empty()


@needs_parking
@needs_processes
async def test_a_killer_among_parked_messages_is_found_and_holds_the_rest(
    broker: Harness, processes: Processes
) -> None:
    bank = Bank(broker, 0)
    await broker.run(bank.app, range(10), key="a")
    await bank.letters.discard(Filter(), by="ann")
    assert await processes.supervise(1, kill=[5]) == 0
    assert first_times(processes.numbers("succeeded")) == [1, 2, 3, 4]
    assert [(letter.body, letter.failure.error_type) for letter in await broker.letters(bank.app)] == [
        (b"5", "Crashed")
    ]

    await bank.replay()
    await broker.run(bank.app)
    assert bank.handled == [5, 6, 7, 8, 9]
