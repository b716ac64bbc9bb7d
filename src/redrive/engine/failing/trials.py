"""Tries a consumer's suspects: messages that were unfinished at unclean ends, or whose handler is stuck."""

from typing import TYPE_CHECKING

from redrive.brokers.records import Delivery
from redrive.engine.failing.quarantine import MAX_CRASHES
from redrive.engine.running.invoker import Drained
from redrive.engine.running.workers import Worker
from redrive.engine.surroundings import Surroundings
from redrive.errors import Crashed
from redrive.values import spell_duration

if TYPE_CHECKING:
    from redrive.engine.engine import Engine


class Trials:
    def __init__(self, engine: "Engine", surroundings: Surroundings) -> None:
        self._engine = engine
        self._surroundings = surroundings
        self._quarantine = surroundings.quarantine

    async def hold(self, worker: Worker, suspect: Delivery) -> None:
        """Runs it alone, unless it is already proved a killer or another message has been."""
        engine = self._engine
        if suspect.tries.crashes >= MAX_CRASHES:
            text = f"The process died or got stuck {suspect.tries.crashes} times while running only this message"
            engine.recovery.set_aside(suspect, (Crashed(text),))
            await self._quarantine.close_case(suspect, engine.feed, lambda: suspect in engine.recovery.holds)
        elif self._quarantine.pardons(suspect):
            suspect.suspect = False
            await self._go_ahead(worker, suspect)
        else:
            async with self._quarantine.alone(suspect, engine.feed):
                if suspect.shard.owned:
                    await self._go_ahead(worker, suspect)
                else:
                    engine.abandon(suspect)
                engine.tidy()
        # A killer's lane stays unknown, so what is behind it waits until it is settled.
        if engine.intake.on_trial is suspect and suspect.tries.crashes < MAX_CRASHES:
            engine.intake.trial_ended()
        if engine.outages.probe is suspect:
            engine.probe_ended()

    def stuck(self, worker: Worker) -> None:
        self._quarantine.charge(worker.delivery, self._engine.feed)
        lasted = spell_duration(self._surroundings.clock.now() - worker.began)
        text = f"The handler of {worker.delivery} is stuck: it timed out and is still running after {lasted}"
        self._surroundings.health.report(f"The stuck handler of {worker.delivery}", text, "dead")
        self._surroundings.on_stuck(text)

    def survived(self, worker: Worker, suspect: Delivery, error: BaseException | None) -> None:
        (self._quarantine.withdraw if isinstance(error, Drained) else self._quarantine.acquit)(suspect)
        if worker.stuck:
            worker.stuck = False
            self._surroundings.health.clear(f"The stuck handler of {suspect}")

    async def _go_ahead(self, worker: Worker, suspect: Delivery) -> None:
        if self._engine.intake.on_trial is suspect:
            self._engine.intake.sort([suspect])
        else:
            await self._engine.run(worker, suspect, alone=True)
