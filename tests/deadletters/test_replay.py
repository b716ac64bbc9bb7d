import asyncio
import time

import pytest

from redrive import Backoff, Policy, RetryLater, Rule
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.deadletters import DeadLetters, Filter, moving
from redrive.errors import PublishError
from tests.deadletters.conftest import Shop, on
from tests.scenarios.waiting import DEADLINE

ALL = Filter()


async def test_a_replay_stops_while_the_bug_persists_and_obeys_its_rate_once_it_is_fixed(broker, shop, monkeypatch):
    monkeypatch.setattr(moving, "_LONGEST_TURN", 0.4)
    await broker.fill(shop.app, range(130))
    async with broker.running(shop.app) as runtime:
        await broker.idle(runtime)
        stopped = await shop.letters.replay(ALL, by="me", wait=DEADLINE)
        assert (stopped.stage, stopped.done, stopped.total) == ("failed", 10, 130)
        assert stopped.trial.error.startswith("ValueError: order")
        await broker.idle(runtime)
        assert len(shop.tried) == 140

        shop.fixed, reports = True, []
        ended = await shop.letters.replay(
            ALL, by="me", rate=200, wait=DEADLINE, report=lambda it: reports.append((time.monotonic(), it))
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


@on("memory")
async def test_a_trial_on_a_long_ladder_ends_undecided_and_says_why(broker, shop):
    await shop.fail(5)
    patient = Shop(broker, policy=Policy(Rule(Exception, RetryLater(1, Backoff(3600)))))
    async with broker.running(patient.app):
        ended = await shop.letters.replay(ALL, by="me", trial=2, wait=1)
    assert (ended.stage, ended.trial.text) == ("undecided", "2 failed a try and will be retried")
    assert len(await shop.listed()) == 3


@on("memory", "sqlite", "postgres")
async def test_a_letter_whose_copy_is_refused_stays(broker, shop):
    await shop.fail(3)
    async with broker.refusing(shop.subscription.destination("retry")):
        with pytest.raises(PublishError):
            await shop.letters.replay(ALL, by="me")
    assert len(await shop.listed()) == 3
    assert [entry async for entry in shop.letters.audit()] == []


@on("memory")
async def test_a_throttled_replay_reaches_letters_that_lie_beyond_one_turns_reading(broker, shop, monkeypatch):
    await shop.fail(2)
    monkeypatch.setattr(moving, "_LONGEST_TURN", 0.2)
    look = DeadLetterBox.scan

    async def slowly(self, **options):
        async for batch in look(self, **options):
            yield batch[:1]
            await asyncio.sleep(0.3)
            yield batch[1:]

    last = (await shop.listed())[1]
    monkeypatch.setattr(DeadLetterBox, "scan", slowly)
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

    async def interrupted(*arguments, **options):
        await resend(*arguments, **options)
        replay.cancel()
        await asyncio.sleep(0)

    monkeypatch.setattr(DeadLetterBox, "resend", interrupted)
    replay = asyncio.create_task(shop.letters.replay(ALL, by="me", trial=0))
    with pytest.raises(asyncio.CancelledError):
        await replay
    assert (await shop.listed(), await shop.drain()) == ([], [0, 1, 2])
