"""An order function needs the decoded body, which a codec may be unable to give for a while."""

import asyncio

import pytest

from redrive import Json, Unavailable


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
    assert "the registry is down" in runtime.not_ready()[0]

    codec.down = False
    kit.run_until_idle()
    assert (handled, runtime.not_ready()) == (list(range(6)), [])


def test_a_message_for_which_the_function_raises_meets_the_policy_and_holds_up_no_other(start):
    def account(number):
        if number == 0:
            raise KeyError("account")
        return "one lane"

    async def handle(number: int): ...

    kit = start(handler=handle, keys="abc", order=account)
    kit.run_until_idle()
    assert [(letter.body, letter.failure.error_type) for letter in kit.dead_letters()] == [(b"0", "KeyError")]
