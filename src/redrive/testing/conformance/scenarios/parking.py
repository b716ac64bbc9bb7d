"""A dead letter holds its key, and no other, until it is replayed, discarded or released."""

import time
from typing import Any

import pytest

from redrive import BadMessage, Message
from redrive.deadletters import DeadLetters, Filter
from redrive.testing.conformance.bank import Bank
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import needs_order, needs_parking
from redrive.testing.conformance.waiting import reports, until


@pytest.mark.parametrize(("kind", "error"), [("error", ValueError("a bug")), ("invalid", BadMessage("no amount"))])
@needs_parking
async def test_every_account_ends_with_its_latest_value_after_a_replay(
    broker: Harness, kind: str, error: Exception
) -> None:
    # The second update of ten of the twelve accounts fails.
    bank, key = Bank(broker, *range(12, 22), error=error), among(12)
    await broker.fill(bank.app, range(60), key=key)
    async with broker.running(bank.app) as runtime:
        await broker.idle(runtime)
        assert set(bank.tried) == {number for number in range(60) if number < 24 or number % 12 >= 10}
        letters = await broker.letters(bank.app)
        assert [letter.kind for letter in letters] == [kind] * 10
        await bank.until_parked(30, keys=10)
        ids = {number: bank.messages[number].id for number in range(12, 22)}
        assert {int(letter.body or b""): letter.message_id for letter in letters} == ids

        await bank.mend_and_replay()
        await broker.publish(range(60, 72), key=key)
        await broker.idle(runtime)
        await bank.until_lots_are_empty()
    assert by_key(bank.handled, key) == by_key(range(72), key)
    assert {number: bank.messages[number].id for number in ids} == ids
    assert len({message.id for message in bank.messages.values()}) == 72


@needs_parking
async def test_a_replay_that_fails_again_stays_in_front_and_so_does_a_parked_message_that_fails(
    broker: Harness,
) -> None:
    bank = Bank(broker, 1, 3)
    await broker.fill(bank.app, range(6), key="a")
    async with broker.running(bank.app) as runtime:
        await broker.idle(runtime)
        await bank.replay()
        await broker.idle(runtime)
        assert (bank.tried, await bank.dead()) == ([0, 1, 1], [1])

        bank.broken.remove(1)
        await bank.replay()
        await broker.idle(runtime)
        assert (bank.handled, await bank.dead()) == ([0, 1, 2], [3])
        assert [letter.message_id for letter in await broker.letters(bank.app)] == [bank.messages[3].id]
        await bank.until_parked(2)

        await bank.mend_and_replay()
        await broker.idle(runtime)
    assert bank.handled == list(range(6))


@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
@pytest.mark.parametrize(
    ("verb", "handled", "dead"), [("edit", [0, 11, 2, 3], []), ("discard", [0, 2, 3], []), ("release", [0, 2, 3], [1])]
)
@needs_parking
async def test_an_operator_frees_the_key(
    broker: Harness, verb: str, handled: list[int], dead: list[int], running: bool
) -> None:
    async def act() -> None:
        await bank.until_parked(2)
        (letter,) = await broker.letters(bank.app)
        if verb == "edit":
            assert await bank.letters.replay_edited(letter.id, b"11", by="ann")
        else:
            assert (await getattr(bank.letters, verb)(Filter(ids=[letter.id]), by="ann")).done == 1

    bank = Bank(broker, 1)
    await broker.fill(bank.app, range(4), key="a")
    async with broker.running(bank.app) as runtime:
        await broker.idle(runtime)
        assert bank.handled == [0]
        if running:
            await act()
            await broker.idle(runtime)
    if not running:
        await act()
        await broker.run(bank.app)
    assert (bank.handled, await bank.dead()) == (handled, dead)
    await bank.until_lots_are_empty()


@needs_parking
async def test_a_key_goes_on_once_park_for_has_run_out(broker: Harness) -> None:
    bank = Bank(broker, 0, park_for=1)
    await broker.fill(bank.app, range(3), key="a")
    async with broker.running(bank.app):
        await until(lambda: bank.handled)
        freed_by = time.time()
        await until(lambda: bank.handled == [1, 2])
    (letter,) = await broker.letters(bank.app)
    assert letter.failure.failed_at and freed_by - letter.failure.failed_at >= 0.99


@needs_order
async def test_with_park_for_zero_the_key_goes_on_at_once(broker: Harness) -> None:
    bank = Bank(broker, 1, 2, park_for=0)
    await broker.run(bank.app, range(5), key="a")
    assert (bank.handled, await bank.dead()) == ([0, 3, 4], [1, 2])


@needs_parking
async def test_a_key_counts_as_free_once_park_for_has_run_out_though_no_process_runs(broker: Harness) -> None:
    bank = Bank(broker, 0)
    await broker.run(bank.app, range(3), key="a")
    await bank.until_parked(2)
    for settings in ({"park_for": 0.001}, {"park_for": 0}, {"order": None}):
        summary = await broker.client.letter_box(bank.member(**settings).consumers[0].subscription).parking()
        assert (summary.blocked, summary.returning) == ({}, 2)


@pytest.mark.parametrize(("key", "order"), [(None, "key"), ("a", None)], ids=["no key", "no order"])
@needs_parking
async def test_nothing_is_parked_where_there_is_no_order(broker: Harness, key: str | None, order: Any) -> None:
    bank = Bank(broker, 0, order=order)
    await broker.run(bank.app, range(100), key=key)
    assert (sorted(bank.handled), (await bank.parking()).blocked) == (list(range(1, 100)), {})


@needs_parking
async def test_an_order_functions_value_is_what_waits(broker: Harness) -> None:
    bank = Bank(broker, 3, order=lambda number: ("account", number % 3))
    await broker.run(bank.app, range(12), key="one partition")
    assert sorted(bank.handled) == [0, 1, 2, 4, 5, 7, 8, 10, 11]
    await bank.mend_and_replay()
    await broker.run(bank.app, range(12, 15), key="one partition")
    assert by_key(bank.handled, among(3)) == by_key(range(15), among(3))


@needs_parking
async def test_under_partition_order_only_the_letters_key_waits(broker: Harness) -> None:
    bank, key = Bank(broker, 10, order="partition"), among(10)
    await broker.run(bank.app, range(40), key=key)
    assert set(range(40)) - set(bank.handled) == {10, 20, 30}
    await bank.mend_and_replay()
    await broker.run(bank.app)
    assert by_key(bank.handled, key) == by_key(range(40), key)


@needs_parking
async def test_odd_keys_bodies_and_headers_come_back_unchanged(broker: Harness) -> None:
    app, broken, handled = broker.app(), {b"first", b"last"}, []

    @app.consumer(broker.topic)
    async def handle(message: Message) -> None:
        if message.body in broken:
            raise BadMessage("no")
        handled.append(message)

    # The two long keys differ only at their ends.
    keys = [b"\x00", b"\xff\xfe'\"", "ключ".encode(), b"k" * 200 + b"1", b"k" * 200 + b"2"]
    bodies = [b"first", None, b"", b"null", b"\xff{\x00", b"last"]
    headers = [("a", b"\xff\x00"), ("b", None), ("a", b"2"), ("é", b""), ("x-death", b"mine")]
    await broker.declare(app)
    for key in keys:
        await broker.publish(bodies, key=key, headers=headers)
    async with broker.running(app) as runtime:
        await broker.idle(runtime)
        assert not handled
        # The last of each key goes through the lot and then through the dead letters.
        for body in (b"first", b"last"):
            broken.remove(body)
            await DeadLetters(broker.client, app.consumers).replay(Filter(), by="ann", trial=0)
            await broker.idle(runtime)
    for key in keys:
        assert [message.body for message in handled if message.key == key] == bodies
    assert [list(message.headers.items()) for message in handled] == [headers] * len(keys) * len(bodies)


@needs_parking
async def test_the_largest_message_can_be_parked(broker: Harness) -> None:
    app, handled, bodies = broker.app(), [], [b"a", b"x" * (broker.largest_body - 10), b"c"]

    @app.consumer(broker.topic)
    async def handle(body: bytes) -> None:
        if body == b"bad":
            raise BadMessage("no")
        handled.append(body)

    await broker.declare(app)
    for body in (b"bad", *bodies):
        await broker.publish([body], key="a")
    async with broker.running(app) as runtime:
        await broker.idle(runtime)
        assert not handled
        await DeadLetters(broker.client, app.consumers).discard(Filter(), by="ann")
        await broker.idle(runtime)
    assert list(map(hash, handled)) == list(map(hash, bodies))


@needs_parking
async def test_a_message_that_the_lot_refuses_stays_unsettled_while_other_keys_go_on(broker: Harness) -> None:
    bank = Bank(broker, 0)
    await broker.fill(bank.app, [0], key="a")
    async with broker.running(bank.app) as runtime:
        await broker.idle(runtime)
        async with broker.refusing_to_park():
            await broker.publish([1, 2], key="a")
            await until(lambda: reports(runtime, "cannot be parked"))
            await broker.publish([10], key="b")
            await until(lambda: bank.handled == [10] and runtime.engines[0].unsettled == 2)
            assert (await bank.parking()).parked == 0
        await bank.until_parked(2)
        await bank.mend_and_replay()
        await broker.idle(runtime)
    assert bank.handled == [10, 0, 1, 2]
