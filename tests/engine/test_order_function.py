"""An order function needs the decoded body, which a codec may be unable to give for a while."""

import asyncio

import pytest

from redrive import Json, Unavailable
from redrive.testing import kill_process
from redrive.testing.loop import current_process


class Registered(Json):
    """While its registry is down, it can decode only even numbers."""

    down = True

    def decoder(self, kind):
        def decode(body, headers):
            if self.down and int(body) % 2:
                raise Unavailable("the registry is down")
            return int(body)

        return decode


@pytest.mark.parametrize("restart", [False, True])
def test_nothing_overtakes_a_message_whose_lane_cannot_be_found_yet(start, restart):
    codec, handled = Registered(), []

    async def handle(number: int):
        await asyncio.sleep(1 / (number + 1))
        handled.append(number)

    kit = start(handler=handle, keys="abcdef", codec=codec, order=lambda number: "one lane")
    kit.run_for(30)
    if restart:
        kit.restart()
        kit.run_for(30)
    runtime = kit.members[-1].runtime
    assert handled == [0]
    assert "the registry is down" in runtime.problems()[0]

    codec.down = False
    kit.run_until_idle()
    assert (handled, runtime.problems()) == (list(range(6)), [])


def test_a_message_for_which_the_function_raises_meets_the_policy_and_holds_up_no_other(start):
    def account(number):
        if number == 0:
            raise KeyError("account")
        return "one lane"

    async def handle(number: int): ...

    kit = start(handler=handle, keys="abc", order=account)
    kit.run_until_idle()
    assert [(letter.body, letter.failure.error_type) for letter in kit.dead_letters()] == [(b"0", "KeyError")]


@pytest.mark.parametrize("kills_in", ["order", "handler"])
def test_a_killer_is_found_wherever_it_kills(start, kills_in):
    """The body is decoded to find its lane, before any try, and that is where a bad one may exhaust memory."""

    def account(number):
        if number == 7 and kills_in == "order":
            current_process.get().kill()
        return number % 3

    async def handle(number: int):
        await asyncio.sleep(1)
        if number == 7:
            await kill_process()

    kit = start(handler=handle, keys=[None] * 60, order=account)
    kit.run_until_idle(limit=600)
    assert [(letter.body, letter.failure.error_type) for letter in kit.dead_letters()] == [(b"7", "Crashed")]
    assert len(kit.ended) == 5
    handled = [int(found.body) for found in kit.tries if found.outcome == "succeeded"]
    for lane in range(3):
        assert [n for n in dict.fromkeys(handled) if n % 3 == lane] == [n for n in range(lane, 60, 3) if n != 7]
    assert len({found.at for found in kit.tries[-30:]}) < 20


def test_suspects_wait_for_their_codec_through_a_deploy(start):
    codec = Registered()
    codec.down = False

    async def handle(number: int): ...

    kit = start(handler=handle, keys="abcdef", codec=codec, order=lambda number: "one lane")
    with kit.crash(times=2):
        kit.run_until(lambda: len(kit.ended) == 2)
    codec.down = True
    kit.run_for(30)
    kit.restart()
    kit.run_for(30)
    codec.down = False
    kit.run_until_idle(limit=60)
    assert [int(found.body) for found in kit.tries if found.outcome == "succeeded"] == list(range(6))
    assert kit.members[0].runtime.problems() == []


def test_nothing_overtakes_a_killer_whose_dead_letter_is_refused(start):
    async def handle(number: int): ...

    kit = start(handler=handle, keys="abc", order=lambda number: "one lane")
    kit.crash(key="a")
    kit.refuse_publishes(duration=100)
    kit.run_until_idle(limit=600)
    assert [found.at >= 100 for found in kit.tries if found.key != b"a"] == [True, True]
