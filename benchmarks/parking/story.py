"""One key is stuck behind a dead letter. Each step of its story is timed in turn, in one process."""

import asyncio
import time
from itertools import cycle, islice

from benchmarks.harness import Job, Meter, ours
from benchmarks.harness.data import Order, encode, in_batches, orders
from redrive import DeadLetter, Policy, Rule
from redrive.deadletters import DeadLetters, Filter

_STUCK = "stuck"
_BEHIND_THE_BACKLOG = 3000


class _Shop:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.mended = False
        self.times: dict[bool, list[float]] = {True: [], False: []}
        self.left = {True: 0, False: 0}
        self.app = ours.new_app(job)
        self._next_number = 0

        async def handle(order: Order) -> None:
            if stuck := order.customer == _STUCK:
                if not self.mended:
                    raise ValueError("this order has no price")
                if order.number != self._next_number:
                    raise RuntimeError(f"Order {order.number} ran in the place of {self._next_number}.")
                self._next_number += 1
            self.left[stuck] -= 1
            if not (self.times[stuck] and self.left[stuck]):
                self.times[stuck].append(time.perf_counter())

        ours.register(self.app, job, handle, policy=Policy(Rule(Exception, DeadLetter())), park_for=None)

    async def publish(self, count: int, *, stuck: bool) -> float:
        """Returns the confirmed rate, without the time taken to make the messages."""
        sample = list(orders(10_000))
        messages = _stuck_orders(count) if stuck else islice(cycle(sample), count)
        self.left[stuck], self.times[stuck], spent = count, [], 0.0
        sender = ours.new_app(self.job)
        async with sender.running(self.job["broker"]):
            for batch in in_batches(messages, 10_000):
                began, remaining = time.perf_counter(), iter(batch)

                async def send(remaining=remaining) -> None:
                    for key, body in remaining:
                        await sender.publish(self.job["source"], body, key=key)

                await asyncio.gather(*(send() for _ in range(1000)))
                spent += time.perf_counter() - began
        return count / spent

    def running(self):
        return self.app.running(self.job["broker"])

    async def rate(self, count: int, *, stuck: bool) -> float:
        """Waits until that many have been handled."""
        while self.left[stuck]:
            await asyncio.sleep(0.02)
        return count / (self.times[stuck][-1] - self.times[stuck][0])


def _stuck_orders(count: int):
    for number in range(count):
        yield _STUCK, encode(Order(number, 0, _STUCK, 100, note="x" * 260))


async def stuck_key(job: Job, meter: Meter) -> None:
    shop, parked, others = _Shop(job), job["parked"], job["others"]
    meter.tick()

    await shop.publish(others, stuck=False)
    async with shop.running():
        clean = await shop.rate(others, stuck=False)

    publishing = await shop.publish(parked + 1, stuck=True)
    await shop.publish(_BEHIND_THE_BACKLOG, stuck=False)
    async with shop.running() as runtime:
        status = runtime.engines[0].status
        while not status.parked().keys:
            await asyncio.sleep(0.005)
        began = time.perf_counter()
        while status.parked().messages < parked:
            await asyncio.sleep(0.01)
        meter.note("parking_over_publishing", parked / (time.perf_counter() - began) / publishing)
        await shop.rate(_BEHIND_THE_BACKLOG, stuck=False)

    await shop.publish(others, stuck=False)
    began = time.perf_counter()
    async with shop.running() as runtime:
        while runtime.engines[0].status.parked().messages < parked:
            await asyncio.sleep(0.01)
        meter.note("take_over_s", time.perf_counter() - began)
        meter.note("others_over_clean", await shop.rate(others, stuck=False) / clean)

        shop.mended = True
        await DeadLetters(runtime.broker, shop.app.consumers).replay(Filter(), by="benchmark", trial=0)
        releasing = await shop.rate(parked, stuck=True)
    meter.note("releasing_over_publishing", releasing / publishing)
    meter.note("publishing", publishing)
    meter.note("rate", releasing)
    meter.tick()
