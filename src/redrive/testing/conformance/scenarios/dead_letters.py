"""Dead letters are listed, replayed and discarded exactly, and only for their own consumer."""

import asyncio
import time
from collections import Counter

import pytest

from redrive import Backoff, BadMessage, ConfigError, DeadLetter, Message, Policy, Retry, RetryLater, Rule
from redrive.deadletters import Filter
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.needs import needs_order
from redrive.testing.conformance.shop import Shop
from redrive.testing.conformance.waiting import DEADLINE, until

ALL = Filter()


async def test_a_replay_is_exact_and_reaches_only_the_consumer_that_failed(broker: Harness) -> None:
    shared = f"{broker.topic}-dead"
    billing = Shop(broker, policy=Policy(Rule(Exception, Retry(1, Backoff(0)), DeadLetter())), error=shared, order=None)
    shipping = Shop(broker, "shipping", error=shared)
    shipping.fixed = True
    headers = [("a", b"\xff\x00"), ("b", None), ("a", b"2"), ("x-death", b"mine"), ("retry_topic-attempts", b"9")]
    bodies = [None, b"", b"null", b"\xff{"]
    await broker.declare(billing.app, shipping.app)
    await broker.publish(bodies, key=b"\xfe", headers=headers)
    await billing.fail(0)
    assert await shipping.listed() == []

    # The app is stopped, and starts afterwards.
    assert (await billing.letters.replay(ALL, by="me", trial=2)).done == 4
    billing.fixed = True
    await asyncio.gather(broker.run(billing.app), broker.run(shipping.app))

    assert Counter(message.body for message in billing.handled) == Counter(bodies)
    for message in billing.handled:
        assert (message.key, list(message.headers.items())) == (b"\xfe", headers)
        assert (message.replayed, message.attempt) == (True, 1)
    assert [message.replayed for message in shipping.handled] == [False] * 4
    assert await billing.listed() == []


async def test_a_trial_follows_its_messages_up_a_ladder_while_the_app_is_never_idle(broker: Harness) -> None:
    app, replays = broker.app(), Counter()
    policy = Policy(
        Rule(TimeoutError, Retry(None, Backoff(0.05, factor=1))),
        Rule(KeyError, RetryLater(1, Backoff(0.1)), DeadLetter()),
        Rule(ValueError, DeadLetter()),
    )

    @app.consumer(broker.topic, policy=policy)
    async def handle(number: int, message: Message) -> None:
        if number < 0:
            raise TimeoutError
        if not message.replayed:
            raise ValueError
        replays[number] += 1
        if message.attempt == 1:
            raise KeyError

    shop = Shop(broker)
    await broker.fill(app, range(-1, 5))
    async with broker.running(app):
        await shop.until_listed(5)
        ended = await shop.letters.replay(ALL, by="me", trial=2, wait=DEADLINE)
        assert ended.trial and (ended.stage, ended.trial.handled) == ("done", 2)
        assert list(replays.values()).count(2) >= 2
        await until(lambda: replays == dict.fromkeys(range(5), 2))


async def test_many_letters_wait_for_a_consumer_to_start(broker: Harness) -> None:
    shop = Shop(broker, brake=None)
    await shop.fail(101)
    reports = []
    replay = asyncio.create_task(shop.letters.replay(ALL, by="me", wait=DEADLINE, report=reports.append))
    await until(lambda: replay.done() or any(it.stage == "trial" and not it.trial.has_consumer for it in reports))
    assert reports[-1].done == 10
    shop.fixed = True
    async with broker.running(shop.app) as runtime:
        assert (await replay).stage == "done"
        await broker.idle(runtime)
    assert shop.numbers() == list(range(101))


async def test_overlapping_replays_send_each_letter_once(broker: Harness) -> None:
    shop = Shop(broker)
    await shop.fail(60)
    ends = await asyncio.gather(*(shop.letters.replay(ALL, by="me", trial=0, rate=200) for _ in range(2)))
    assert sum(end.done for end in ends) == 60
    assert await shop.drain() == list(range(60))


@needs_order
async def test_chosen_letters_leave_the_rest_in_order_and_are_on_record(broker: Harness) -> None:
    # One key is what puts the letters in a known order, so it must go on past each.
    shop = Shop(broker, park_for=0)
    began = time.time()
    await shop.fail(8, key="k")
    ids = [letter.id for letter in await shop.listed()]

    assert (await shop.letters.replay(ALL, by="a", dry_run=True)).done == 8
    assert (await shop.letters.discard(ALL, by="a", dry_run=True)).done == 8
    await shop.letters.replay(Filter(ids=[ids[1], ids[7]]), by="a")
    await shop.letters.discard(Filter(ids=[ids[0], ids[4]]), by="b")
    assert await shop.letters.replay_edited(ids[3], b"33", by="c")
    assert not await shop.letters.replay_edited(ids[3], b"34", by="c")

    assert [(letter.id, letter.body) for letter in await shop.listed()] == [(ids[n], b"%d" % n) for n in (2, 5, 6)]
    assert await shop.drain() == [1, 7, 33]
    actions = [deed.action async for deed in shop.letters.audit()]
    assert [(it.verb, it.by, it.ids, it.original) for it in actions] == [
        ("replay", "a", [ids[1], ids[7]], None),
        ("discard", "b", [ids[0], ids[4]], None),
        ("edit", "c", [ids[3]], b"3"),
    ]
    assert all(began <= action.at <= time.time() for action in actions)


async def test_a_letter_that_fails_again_as_another_kind_is_not_replayed_twice(broker: Harness) -> None:
    app, replays = broker.app(), []

    @app.consumer(broker.topic, policy=Policy(Rule(Exception, DeadLetter())))
    async def handle(number: int, message: Message) -> None:
        if message.replayed:
            replays.append(number)
        raise BadMessage("no") if number % 2 == message.replayed else ValueError

    shop = Shop(broker)
    await broker.run(app, range(4))
    async with broker.running(app) as runtime:
        ended = await shop.letters.replay(ALL, by="me", trial=0, rate=3)
        await broker.idle(runtime)
    assert (ended.done, sorted(replays)) == (4, [0, 1, 2, 3])


async def test_filters_select_by_key_header_time_and_cause(broker: Harness) -> None:
    shop = Shop(broker)
    await broker.run(shop.app, [10, 11], key=str, headers={"Trace": "Alpha"})
    between = time.time()
    await broker.run(shop.app, [12], key=str)
    (cause,) = await shop.letters.causes()

    async def numbers(**conditions: object) -> list[int]:
        return sorted(int(found.body or b"") for found in await shop.listed(**conditions))

    assert await numbers(cause=cause.id, consumer=broker.topic, kind="error") == [10, 11, 12]
    assert await numbers(key=b"11") == [11]
    assert await numbers(search="alpha") == await numbers(until=between) == [10, 11]
    assert await numbers(since=between) == await numbers(error="valueerror: ORDER 3") == [12]
    assert await numbers(kind="invalid") == await numbers(cause="0") == await numbers(ids=[]) == []
    with pytest.raises(ConfigError, match=f"Choose from {broker.topic}"):
        await shop.letters.ids(Filter(consumer="nobody"))


async def test_every_letter_is_found_by_its_id_and_nothing_by_another(broker: Harness) -> None:
    shop = Shop(broker)
    await shop.fail(12)
    letters = await shop.until_listed(12)
    ids = [each.id for each in letters]
    assert {each.id for each in await shop.listed(ids=ids)} == set(ids)
    for each in (letters[0], letters[5], letters[-1]):
        assert (found := await shop.letters.find(each.id)) and found.letter == each
    near = [ids[0] + "9" * 5000, ids[0] + "²", ids[0] + "000", "", "-", ":", "1-", "x:0:0"]
    assert [each.id for each in await shop.listed(ids=[*near, ids[3]])] == [ids[3]]
