"""The message that kills its process is found, and no other is blamed."""

import asyncio

import pytest

from redrive import Unavailable
from redrive.testing import kill_process


def killing(*killers):
    async def handler(number: int):
        await asyncio.sleep(0.01)
        if number in killers:
            await kill_process()

    return handler


@pytest.mark.parametrize(("killers", "members"), [((500,), 1), ((3, 500, 998), 1), ((500,), 4), ((3, 500, 998), 4)])
def test_killers_among_a_thousand_are_dead_lettered_and_no_other_is(start, killers, members):
    keys = [str(number % 97) for number in range(1000)]
    kit = start(handler=killing(*killers), keys=keys, partitions=4, members=members)
    kit.run_until_idle()
    letters = kit.dead_letters()
    assert sorted(int(letter.body) for letter in letters) == list(killers)
    assert {(letter.failure.error_type, letter.failure.tries.crashes) for letter in letters} == {("Crashed", 3)}
    kit.release()
    kit.run_until_idle()
    assert len({found.body for found in kit.tries if found.outcome == "succeeded"}) == 1000 - len(killers)
    assert len(kit.ended) <= 5 * len(killers)


def test_full_speed_returns_afterwards(start):
    kit = start(handler=killing(0), keys="ab")
    kit.run_until_idle()
    for _ in range(64):
        kit.publish("in", 1)
    kit.run_until_idle()
    assert len({found.at for found in kit.tries[-64:]}) == 1


@pytest.mark.parametrize("kills", [1, 2])
def test_ordinary_kills_cost_no_speed(start, kills):
    kit = start(handler=killing(), keys=[None] * 64)
    for kill in range(1, kills + 1):
        kit.run_until(lambda kill=kill: len(kit.tries) == 64 * kill)
        kit.members[0].kill()
    kit.run_until_idle()
    assert len({found.at for found in kit.tries if found.outcome == "succeeded"}) == 1


@pytest.mark.parametrize(("kills", "letters"), [(4, 0), (5, 1)])
def test_only_five_kills_during_one_message_look_like_its_doing(start, kills, letters):
    kit = start(keys="a")
    kit.crash(times=kills)
    kit.run_until_idle()
    assert len(kit.dead_letters()) == letters


def test_deploys_charge_no_message(start):
    kit = start(keys="a")
    kit.crash(times=2)
    with kit.hang():
        for _ in range(10):
            kit.run_for(10)
            kit.restart()
    kit.run_until_idle()
    assert not kit.dead_letters()


def test_a_suspect_runs_alone_in_the_whole_process(app, start):
    @app.consumer("other")
    async def other(seconds: float):
        await asyncio.sleep(seconds)

    kit = start(handler=killing(0), keys="a")
    for tick in range(100):
        kit.after(tick / 10, lambda: kit.publish("other", 0.25))
    kit.run_for(10)
    kit.run_until_idle()
    others = [found for found in kit.tries if found.source == "other"]
    for alone in [found for found in kit.tries if found.source == "in"][3:]:
        assert not [found for found in others if found.at < alone.ended_at and found.ended_at > alone.at]
    assert [letter.key for letter in kit.dead_letters()] == [b"a"]


def test_a_suspect_does_not_start_until_its_mark_is_durable(start):
    kit = start(handler=killing(0), keys="a")
    kit.fail_commits(duration=100)
    kit.run_for(99)
    assert len(kit.tries) == 2
    kit.run_until_idle()
    assert len(kit.tries) == 5


def test_kills_during_an_outage_charge_no_waiting_message(start):
    kit = start(keys="abcdef")
    kit.fail(Unavailable, duration=300)
    for _ in range(20):
        kit.run_for(10)
        kit.members[0].kill()
    kit.run_until_idle()
    assert not kit.dead_letters()


def test_a_deploy_that_cancels_a_suspect_does_not_clear_it(start):
    kit = start(keys="a")
    kit.crash(times=2)
    kit.hang(times=1)
    kit.crash()
    kit.run_for(10)
    kit.restart()
    kit.run_until_idle()
    assert [found.outcome for found in kit.tries] == ["killed"] * 2 + ["cancelled"] + ["killed"] * 3
