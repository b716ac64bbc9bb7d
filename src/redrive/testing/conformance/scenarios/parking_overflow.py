"""Messages that wait for long leave room for other keys, and come back by themselves, in order and with their tries."""

from redrive import Backoff, Policy, Retry, Rule
from redrive.testing.conformance.bank import Bank
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import needs_parking
from redrive.testing.conformance.waiting import eventually, until

# A small look-ahead stands in for a backlog of millions.
LOOK_AHEAD = 200
# Its wait is long enough for overflow, even when jitter has shortened it.
PATIENT = Policy(Rule(ValueError, Retry(None, Backoff(4, factor=1))))


@needs_parking
async def test_a_dead_letters_backlog_may_be_far_larger_than_the_look_ahead(broker: Harness) -> None:
    bank = Bank(broker, 0, max_messages=LOOK_AHEAD)
    await broker.fill(bank.app, range(1000), key="stuck")
    await broker.run(bank.app, range(1000, 1030), key=str)
    assert sorted(bank.handled) == list(range(1000, 1030))
    await bank.until_parked(999)
    await bank.mend_and_replay()
    await broker.run(bank.app)
    assert bank.handled[30:] == list(range(1000))


@needs_parking
async def test_a_stuck_keys_backlog_holds_up_no_other_key_and_comes_back_in_order(broker: Harness) -> None:
    bank = Bank(broker, 0, error=ValueError("not yet"), policy=PATIENT, max_messages=LOOK_AHEAD)
    await broker.fill(bank.app, range(1000), key="stuck")
    await broker.publish(range(1000, 1030), key=str)
    async with broker.running(bank.app) as runtime:
        await until(lambda: len(bank.handled) == 30)
        bank.broken.clear()
        await broker.idle(runtime)
        await bank.until_lots_are_empty()
    assert bank.handled[30:] == list(range(1000))
    assert bank.messages[0].attempt == bank.tried.count(0) > 1


@needs_parking
async def test_many_held_messages_move_to_the_lot_and_keep_their_tries_through_a_restart(broker: Harness) -> None:
    # Every other key succeeds, so this is no outage.
    failing, key = range(0, 300, 2), among(300)
    bank = Bank(broker, *failing, error=ValueError("not yet"), policy=PATIENT, max_messages=LOOK_AHEAD)
    await broker.fill(bank.app, range(900), key=key)

    async def some_are_in_the_lot() -> bool:
        return (await bank.parking()).returning >= LOOK_AHEAD // 2

    async with broker.running(bank.app):
        await until(lambda: len(bank.handled) == 450 and set(failing) <= set(bank.tried))
        await eventually(some_are_in_the_lot)
    bank.broken.clear()
    await broker.run(bank.app)
    assert by_key(bank.handled, key) == by_key(range(900), key)
    # A few may have stayed in memory, where not every broker can keep their counts.
    forgotten = [number for number in failing if bank.messages[number].attempt != bank.tried.count(number)]
    assert len(forgotten) <= (0 if broker.capabilities.keeps_tries else LOOK_AHEAD // 8)
    await bank.until_lots_are_empty()
