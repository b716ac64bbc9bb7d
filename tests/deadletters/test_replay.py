import asyncio
import time
from collections import Counter

import pytest

from redrive import Backoff, BadMessage, DeadLetter, Message, Policy, Retry, RetryLater, Rule
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.deadletters import DeadLetters, Filter, moving
from redrive.errors import PublishError
from tests.deadletters.conftest import Shop, on
from tests.scenarios.waiting import PATIENCE, until

ALL = Filter()


async def test_a_replay_is_exact_and_reaches_only_the_consumer_that_failed(broker):
    shared = f"{broker.topic}-dead"
    billing = Shop(broker, policy=Policy(Rule(Exception, Retry(1, Backoff(0)), DeadLetter())), error=shared)
    shipping = Shop(broker, "shipping", error=shared)
    shipping.fixed = True
    headers = [("a", b"\xff\x00"), ("b", None), ("a", b"2"), ("x-death", b"mine"), ("retry_topic-attempts", b"9")]
    bodies = [None, b"", b"null", b"\xff{"]
    await broker.declare(billing.app, shipping.app)
    await broker.publish(bodies, key=b"\xfe", headers=headers)
    await broker.run(billing.app)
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


async def test_a_replay_stops_while_the_bug_persists_and_obeys_its_rate_once_it_is_fixed(broker, shop, monkeypatch):
    monkeypatch.setattr(moving, "_LONGEST_TURN", 0.4)
    await broker.fill(shop.app, range(130))
    async with broker.running(shop.app) as runtime:
        await broker.idle(runtime)
        stopped = await shop.letters.replay(ALL, by="me", wait=PATIENCE)
        assert (stopped.stage, stopped.done, stopped.total) == ("failed", 10, 130)
        assert stopped.trial.error.startswith("ValueError: order")
        await broker.idle(runtime)
        assert len(shop.tried) == 140

        shop.fixed, reports = True, []
        ended = await shop.letters.replay(
            ALL, by="me", rate=200, wait=PATIENCE, report=lambda it: reports.append((time.monotonic(), it))
        )
        await broker.idle(runtime)
    assert (ended.stage, ended.done, ended.trial.handled) == ("done", 130, 10)
    assert shop.numbers() == list(range(130))
    after_trial = max(at for at, it in reports if it.stage == "trial")
    assert reports[-1][0] - after_trial >= (120 - 20) / 200


@on("memory")
async def test_ten_thousand_letters_cost_a_broken_consumer_ten_tries(broker, shop):
    await broker.fill(shop.app, range(10_000))
    async with broker.running(shop.app) as runtime:
        await broker.idle(runtime)
        assert (await shop.letters.replay(ALL, by="me")).stage == "failed"
        await broker.idle(runtime)
    assert (len(shop.tried), len(await shop.letters.ids())) == (10_010, 10_000)


async def test_a_trial_follows_its_messages_up_a_ladder_while_the_app_is_never_idle(broker):
    app, replays = broker.app(), Counter()
    policy = Policy(
        Rule(TimeoutError, Retry(None, Backoff(0.05, factor=1))),
        Rule(KeyError, RetryLater(1, Backoff(0.1)), DeadLetter()),
        Rule(ValueError, DeadLetter()),
    )

    @app.consumer(broker.topic, policy=policy)
    async def handle(number: int, message: Message):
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
        ended = await shop.letters.replay(ALL, by="me", trial=2, wait=PATIENCE)
        assert (ended.stage, ended.trial.handled) == ("done", 2)
        assert list(replays.values()).count(2) >= 2
        await until(lambda: replays == dict.fromkeys(range(5), 2))


@on("memory")
async def test_a_trial_on_a_long_ladder_ends_undecided_and_says_why(broker, shop):
    await shop.fail(5)
    patient = Shop(broker, policy=Policy(Rule(Exception, RetryLater(1, Backoff(3600)))))
    async with broker.running(patient.app):
        ended = await shop.letters.replay(ALL, by="me", trial=2, wait=1)
    assert (ended.stage, ended.trial.text) == ("undecided", "2 failed a try and will be retried")
    assert len(await shop.listed()) == 3


@on("memory", "sqlite", "rabbitmq", "kafka")
async def test_many_letters_wait_for_a_consumer_to_start(broker, shop):
    await shop.fail(101)
    reports = []
    replay = asyncio.create_task(shop.letters.replay(ALL, by="me", wait=PATIENCE, report=reports.append))
    await until(lambda: replay.done() or any(it.stage == "trial" and not it.trial.attended for it in reports))
    assert reports[-1].done == 10
    shop.fixed = True
    async with broker.running(shop.app) as runtime:
        assert (await replay).stage == "done"
        await broker.idle(runtime)
    assert shop.numbers() == list(range(101))


async def test_overlapping_replays_send_each_letter_once(shop):
    await shop.fail(60)
    ends = await asyncio.gather(*(shop.letters.replay(ALL, by="me", trial=0, rate=200) for _ in range(2)))
    assert sum(end.done for end in ends) == 60
    assert await shop.drain() == list(range(60))


@on("memory", "sqlite")
async def test_a_letter_whose_copy_is_refused_stays(broker, shop):
    await shop.fail(3)
    async with broker.refusing(shop.subscription.destination("retry")):
        with pytest.raises(PublishError):
            await shop.letters.replay(ALL, by="me")
    assert len(await shop.listed()) == 3
    assert [deed async for deed in shop.letters.audit()] == []


async def test_chosen_letters_leave_the_rest_in_order_and_are_on_record(broker, shop):
    began = time.time()
    await broker.run(shop.app, range(8), key="k")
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


async def test_a_letter_that_fails_again_as_another_kind_is_not_replayed_twice(broker):
    app, replays = broker.app(), []

    @app.consumer(broker.topic, policy=Policy(Rule(Exception, DeadLetter())))
    async def handle(number: int, message: Message):
        if message.replayed:
            replays.append(number)
        raise BadMessage("no") if number % 2 == message.replayed else ValueError

    shop = Shop(broker)
    await broker.run(app, range(4))
    async with broker.running(app) as runtime:
        ended = await shop.letters.replay(ALL, by="me", trial=0, rate=3)
        await broker.idle(runtime)
    assert (ended.done, sorted(replays)) == (4, [0, 1, 2, 3])


@on("memory")
async def test_a_throttled_replay_reaches_letters_that_lie_beyond_one_turns_reading(broker, shop, monkeypatch):
    await shop.fail(2)
    monkeypatch.setattr(moving, "_LONGEST_TURN", 0.2)
    look = DeadLetterBox.look

    async def slowly(self, **options):
        async for batch in look(self, **options):
            yield batch[:1]
            await asyncio.sleep(0.3)
            yield batch[1:]

    last = (await shop.listed())[1]
    monkeypatch.setattr(DeadLetterBox, "look", slowly)
    async with asyncio.timeout(10):
        assert (await shop.letters.replay(Filter(ids=[last.id]), by="me", trial=0, rate=100)).done == 1


@on("memory")
async def test_each_consumer_gets_its_trial_however_low_the_rate(broker, shop, monkeypatch):
    monkeypatch.setattr(moving, "_LONGEST_TURN", 0.1)
    other = Shop(broker, "shipping", source=f"{broker.topic}-2")
    await shop.fail(1)
    await broker.declare(other.app)
    async with broker.running(other.app) as runtime:
        for number in range(3):
            await other.app.publish(f"{broker.topic}-2", number)
        await broker.idle(runtime)
        letters = DeadLetters(broker._adapter, [*shop.app.consumers, *other.app.consumers])
        ended = await letters.replay(ALL, by="me", trial=1, rate=3, wait=10)
    assert (ended.stage, ended.done) == ("failed", 2)


@on("memory")
async def test_an_interrupted_replay_finishes_its_batch(shop, monkeypatch):
    await shop.fail(3)
    resend = DeadLetterBox.resend

    async def interrupted(*arguments):
        await resend(*arguments)
        replay.cancel()
        await asyncio.sleep(0)

    monkeypatch.setattr(DeadLetterBox, "resend", interrupted)
    replay = asyncio.create_task(shop.letters.replay(ALL, by="me", trial=0))
    with pytest.raises(asyncio.CancelledError):
        await replay
    assert (await shop.listed(), await shop.drain()) == ([], [0, 1, 2])
