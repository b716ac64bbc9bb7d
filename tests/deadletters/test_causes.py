"""Letters of several causes, through the Python interface and the command line."""

import asyncio

from redrive import DeadLetter, Policy, Rule
from redrive.deadletters import DeadLetters, Filter
from tests.cli.conftest import shell  # noqa: F401
from tests.control.support import Shop, url  # noqa: F401
from tests.deadletters.test_commands import SHOP

AT_ONCE = Policy(Rule(Exception, DeadLetter()))
ONE_OFFS = {b"odd %d" % length: ValueError("no customer " + "x" * length) for length in range(1, 23)}


async def fail(shop, runtime, errors, key=None):
    shop.errors |= errors
    await shop.send(*errors, key=key)
    await runtime.until_idle()
    return DeadLetters(runtime.broker, shop.app.consumers)


async def test_a_common_error_stays_a_cause_and_outlasts_a_discard_of_the_one_offs(url):  # noqa: F811
    shop = Shop(AT_ONCE, {"brake": None})
    async with shop.app.running(url) as runtime:
        await fail(shop, runtime, ONE_OFFS)
        letters = await fail(shop, runtime, {b"%d" % n: ValueError("no price") for n in range(100)})
        common, various = await letters.causes()
        assert [(it.wording, it.count) for it in (common, various)] == [("no price", 100), ("(various messages)", 22)]
        assert await letters.ids(Filter(cause=various.id, search="99")) == []
        assert (await letters.discard(Filter(cause=various.id), by="ann")).done == 22
        assert await letters.causes() == [common]


async def test_a_trial_takes_a_letter_of_a_later_cause(url):  # noqa: F811
    shop = Shop(AT_ONCE)
    async with shop.app.running(url) as runtime:
        await fail(shop, runtime, ONE_OFFS)
        shop.errors = {}
        letters = await fail(shop, runtime, {b"%d" % n: ValueError("no price") for n in range(30)})
        ended = await letters.replay(Filter(), by="ann")
    assert (ended.stage, ended.done, ended.trial.error) == ("failed", 21, "ValueError: no price")


async def test_a_trial_takes_no_letter_ahead_of_an_earlier_one_of_its_key(url):  # noqa: F811
    shop = Shop(AT_ONCE)
    async with shop.app.running(url) as runtime:
        for body, error in ((b"1", ValueError()), (b"2", ValueError()), (b"3", KeyError())):
            letters = await fail(shop, runtime, {body: error}, key="a")
            await letters.release(Filter(), by="ann")
        await fail(shop, runtime, {})
        shop.errors = {}
        await letters.replay(Filter(), by="ann", trial=1)
        await runtime.until_idle()
    assert shop.handled == [b"1", b"2", b"3"]


async def test_the_command_says_what_became_of_a_small_replay(shell, url):  # noqa: F811
    shell.write("shop.py", SHOP.replace("GROUP", "billing").replace("TOPIC", "orders"))
    shop, command = Shop(AT_ONCE), ("dlq", "replay", "shop:app", "--all", "--yes", "--broker", url)
    async with shop.app.running(url) as runtime:
        await fail(shop, runtime, {b"1": ValueError("no price")})
        again = await asyncio.to_thread(shell.run, *command)
        await runtime.until_idle()
    assert (again.returncode, "1 failed again" in again.stderr) == (1, True)
    unattended = await asyncio.to_thread(shell.run, *command)
    assert (unattended.returncode, "orders.billing is not running" in unattended.stderr) == (0, True)
