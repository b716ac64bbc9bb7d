"""One run: the load comes in equal parts, and something goes wrong in the middle of each."""

import asyncio
import random
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from redrive import App, PublishError
from tools.chaos.app import build
from tools.chaos.crew import Crew
from tools.chaos.faults import Faults, Strike
from tools.chaos.journal import Journal
from tools.chaos.ledger import Ledger, reckon
from tools.chaos.messages import KEYS, TOPIC, body_of, count_runnable, key_of
from tools.chaos.on_call import Operator
from tools.chaos.sites import open_site

_DEADLINE = 120
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class Plan:
    """The settings of one run."""

    broker: str
    messages: int
    faults: int
    workers: int
    # Messages a second.
    rate: float
    seed: int
    # RabbitMQ's option of that name.
    partitions: int | None = None


class Stalled(Exception):
    """The run made no progress in the time allowed."""


class Load:
    """The publisher of the run's messages, which sends `rate` of them a second."""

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
    (consumer,) = build().consumers
    async with AsyncExitStack() as stack:
        site = await stack.enter_async_context(open_site(plan.broker, folder, plan.partitions))
        stack.callback((journal := Journal(folder / "journal")).close)
        publisher = App("publisher")
        broker = (await stack.enter_async_context(publisher.running(site.url))).broker
        await broker.apply([consumer.subscription])
        operator = Operator(broker, consumer, folder / "mended")
        crew = Crew(site, journal, plan.workers, folder / "workers.log", folder / "mended")
        stack.push_async_callback(crew.stop)
        load, faults = Load(publisher, plan.rate), Faults(site, crew, journal, operator, random.Random(plan.seed))

        def runnable(end: int) -> int:
            return count_runnable(end, journal.handled, operator.record.given_up)

        # Clean stops come first, when no earlier fault could be the cause of a duplicate.
        strikes = [faults.stop_one, faults.deploy, *faults.plan(plan.faults)]
        trouble = ""
        try:
            await crew.start()
            for turn, strike in enumerate(strikes, 1):
                end = plan.messages * turn // len(strikes)
                # Counting from what was handled lets the workers recover from one fault before the next.
                middle = (len(journal.handled) + runnable(end)) // 2
                await _strike_under_load(strike, load.publish_up_to(end), middle, journal, crew)
                name = strike.__name__.replace("_", " ")
                say(f"{turn:>4}/{len(strikes)}  {name:<16}{len(journal.handled):>11,} handled")
                if enough():
                    break
                if turn == 2:
                    await _until_handled(0.995 * runnable(end), journal, crew)
            await _until_handled(0.95 * runnable(load.published), journal, crew)
            await _finish(crew, operator, load.published)
        except Stalled as error:
            trouble = str(error)
        await crew.stop()
        journal.catch_up()
    ledger = reckon(load.published, journal.successes, operator.record, faults.struck)
    ledger.trouble = trouble
    return ledger


async def _strike_under_load(
    strike: Strike, load: Coroutine[None, None, None], once_handled: int, journal: Journal, crew: Crew
) -> None:
    publishing = asyncio.create_task(load)
    try:
        await _until_handled(once_handled, journal, crew)
        await strike()
        if not (await asyncio.wait([publishing], timeout=_DEADLINE))[0]:
            raise Stalled(f"Publishing took more than {_DEADLINE} s.")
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
        elif time.monotonic() - since > _DEADLINE:
            raise Stalled(f"Nothing new was handled for {_DEADLINE} s.")
        await asyncio.sleep(0.01)


async def _finish(crew: Crew, operator: Operator, published: int) -> None:
    """Mends and replays every letter. That may uncover another that was parked, so it takes a few rounds."""
    await crew.stop()  # Its status may tell of a worker that the last fault has only just killed.
    for _ in range(_MOST_ROUNDS):
        await crew.start("--until-idle", f"--max-wait={_DEADLINE}")
        if status := await crew.ended():
            raise Stalled(f"A last run, with --until-idle, ended with status {status}.")
        if not (letters := await operator.look()):
            break
        operator.mend(published)
        await operator.replay(letters)
    else:
        raise Stalled(f"There were still dead letters after {_MOST_ROUNDS} rounds of replays.")
    if parked := await operator.count_parked():
        raise Stalled(f"No dead letter is left, but {parked:,} keys and messages are still parked.")
