"""What running a handler must not hold up, or hold on to."""

import asyncio
import gc
import threading
import weakref
from dataclasses import dataclass

from redrive import Ignore, Policy, Rule


@dataclass
class Order:
    pence: int


async def test_plain_handlers_that_block_all_get_a_thread_round_after_round(app, tmp_path):
    together, passed = threading.Barrier(32, timeout=60), []

    @app.consumer("in", concurrency=32)
    def handler(number: int):
        together.wait()
        passed.append(number)

    async with app.running(f"sqlite:///{tmp_path}/broker.db") as runtime:
        await asyncio.gather(*(app.publish("in", number) for number in range(320)))
        await asyncio.wait_for(runtime.until_idle(), 60)
    assert sorted(passed) == list(range(320))


async def test_a_failed_tries_body_is_freed_without_the_garbage_collector(app, tmp_path):
    seen = []

    @app.consumer("in", policy=Policy(Rule(ValueError, Ignore())))
    async def handler(order: Order):
        seen.append(weakref.ref(order))
        raise ValueError

    gc.disable()
    try:
        async with app.running(f"sqlite:///{tmp_path}/broker.db") as runtime:
            await app.publish("in", Order(1))
            await asyncio.wait_for(runtime.until_idle(), 60)
        assert [order() for order in seen] == [None]
    finally:
        gc.enable()
