"""One run: the load comes in equal parts, and something goes wrong in the middle of each."""

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from redrive import App, PublishError
from tools.chaos.app import build
from tools.chaos.crew import Crew
from tools.chaos.faults import Faults, Strike
from tools.chaos.journal import Journal
from tools.chaos.ledger import Ledger, reckon
from tools.chaos.messages import KEYS, TOPIC, body_of, key_of, number_of
from tools.chaos.sites import open_site

_PATIENCE = 120


@dataclass(frozen=True)
class Plan:
    broker: str
    messages: int
    faults: int
    workers: int
    # Messages a second.
    rate: float
    seed: int


class Stalled(Exception):
    pass


class Load:
    def __init__(self, app: App, rate: float) -> None:
        self.published = 0
        self._app = app
        self._rate = rate

    async def publish_up_to(self, end: int) -> None:
        """A batch has each key once and is confirmed before the next, so sending it again reorders nothing."""
        while batch := range(self.published, min(self.published + KEYS, end)):
            due, waiting = time.monotonic() + len(batch) / self._rate, list(batch)
            while waiting := await self._unconfirmed(waiting):
                await asyncio.sleep(0.2)
            self.published = batch.stop
            await asyncio.sleep(due - time.monotonic())

    async def _unconfirmed(self, numbers: list[int]) -> list[int]:
        sending = [(number, self._app.publish(TOPIC, body_of(number), key=str(key_of(number)))) for number in numbers]
        failed = []
        for number, confirmation in sending:
            try:
                await confirmation
            except PublishError:
                failed.append(number)
        return failed


async def run(plan: Plan, folder: Path, say: Callable[[str], None], enough: Callable[[], bool]) -> Ledger:
    """The workers' log is left in `folder`. Once `enough` is true, no more faults or messages come."""
    subscription = build().consumers[0].subscription
    async with AsyncExitStack() as stack:
        site = await stack.enter_async_context(open_site(plan.broker, folder))
        stack.callback((journal := Journal(folder / "journal")).close)
        publisher = App("publisher")
        broker = (await stack.enter_async_context(publisher.running(site.url))).broker
        await broker.apply([subscription])
        crew = Crew(site, journal, plan.workers, folder / "workers.log")
        stack.push_async_callback(crew.stop)
        load, faults = Load(publisher, plan.rate), Faults(site, crew, journal, random.Random(plan.seed))
        # Clean stops come first, when no earlier fault could be the cause of a duplicate.
        strikes = [faults.stop_one, faults.deploy, *faults.plan(plan.faults)]
        trouble = ""
        try:
            await crew.start()
            for turn, strike in enumerate(strikes, 1):
                await _strike_under_load(strike, load, plan.messages * turn // len(strikes), journal, crew)
                say(f"{turn:>4}/{len(strikes)}  {faults.struck[-1].kind:<16}{len(journal.handled):>11,} handled")
                if enough():
                    break
                if turn == 2:
                    await _until_handled(0.995 * load.published, journal, crew)
            await _finish(journal, crew, load.published)
        except Stalled as error:
            trouble = str(error)
        await crew.stop()
        journal.catch_up()
        letters = [number_of(letter.body) async for batch in broker.dead_letters(subscription) for letter in batch]
    ledger = reckon(load.published, journal.successes, letters, faults.struck)
    ledger.trouble = trouble
    return ledger


async def _strike_under_load(strike: Strike, load: Load, end: int, journal: Journal, crew: Crew) -> None:
    # Counting from what was handled lets the workers recover from one fault before the next.
    middle = len(journal.handled) + (end - len(journal.handled)) // 2
    publishing = asyncio.create_task(load.publish_up_to(end))
    try:
        await _until_handled(middle, journal, crew)
        await strike()
        if not (await asyncio.wait([publishing], timeout=_PATIENCE))[0]:
            raise Stalled(f"Publishing took more than {_PATIENCE} s.")
        publishing.result()
    finally:
        publishing.cancel()


async def _until_handled(count: float, journal: Journal, crew: Crew) -> None:
    handled, since = len(journal.handled), time.monotonic()
    while len(journal.handled) < count:
        if crew.status is not None:
            raise Stalled(f"The supervisor exited with status {crew.status}.")
        if len(journal.handled) > handled:
            handled, since = len(journal.handled), time.monotonic()
        elif time.monotonic() - since > _PATIENCE:
            raise Stalled(f"Nothing new was handled for {_PATIENCE} s.")
        await asyncio.sleep(0.01)


async def _finish(journal: Journal, crew: Crew, published: int) -> None:
    await _until_handled(0.99 * published, journal, crew)
    await crew.stop()  # Its status may tell of a worker that the last fault has only just killed.
    await crew.start("--until-idle", f"--max-wait={_PATIENCE}")
    if status := await crew.ended():
        raise Stalled(f"The last run, with --until-idle, ended with status {status}.")
