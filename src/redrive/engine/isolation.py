"""Runs a consumer's suspects alone: messages that were unfinished at two crashes, or whose handler got stuck."""

from msgspec.structs import replace

from redrive.brokers.records import Delivery
from redrive.engine import states
from redrive.engine.context import EngineContext
from redrive.engine.outages import Outages
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.recovery import Recovery
from redrive.engine.scheduler import Scheduler
from redrive.engine.timers import wait_while
from redrive.engine.tries import Try
from redrive.errors import Crashed
from redrive.values import spell_duration

MAX_CRASHES = 3
# How long everything waits for a killer's dead letter, whose destination may be refusing it.
_TIME_TO_SET_ASIDE = 5.0


class Isolation:
    """Charges a crash before a suspect runs and takes it back after, since a dead process can record nothing."""

    def __init__(
        self, context: EngineContext, parked: ParkedLanes, scheduler: Scheduler, outages: Outages, recovery: Recovery
    ) -> None:
        self._context = context
        self._quarantine = context.quarantine
        self._parked = parked
        self._scheduler = scheduler
        self._outages = outages
        self._recovery = recovery
        self._charged: set[Delivery] = set()
        self._alone: Delivery | None = None

    async def begin(self, suspect: Delivery) -> bool:
        """Returns whether to try the suspect now. If so, call `end` when its try is over."""
        suspect.state = suspect.state.isolate
        if suspect.tries.crashes >= MAX_CRASHES:
            await self._set_aside(suspect)
            self._outages.probe_ended(suspect)
            return False
        if self._quarantine.is_cleared(suspect):
            suspect.suspect = False
        else:
            await self._wait_until_alone(suspect)
        if not suspect.shard.owned:
            self._scheduler.give_back(suspect)
        elif not self._scheduler.decode_if_unsorted(suspect):
            return True
        await self.end(suspect)
        self._scheduler.isolation_ended(suspect)
        self._outages.probe_ended(suspect)
        return False

    async def end(self, suspect: Delivery) -> None:
        """Lets the app go on. Nothing else may run, and perhaps crash, while the suspect's charge still stands."""
        if self._alone is suspect:
            try:
                self._scheduler.flush_settled()
                self._withdraw(suspect)
                await self._parked.flush()
            finally:
                self._alone = None
                self._quarantine.halt_all(False)

    def stuck(self, attempt: Try) -> None:
        """Charges a crash to a handler that ignores its time-out, since only a restart can end it."""
        self._charge(attempt.delivery)
        lasted = spell_duration(self._context.clock.now() - attempt.began)
        text = f"The handler of {attempt.delivery} is stuck: it timed out and is still running after {lasted}"
        self._context.health.report(f"The stuck handler of {attempt.delivery}", text, "dead")
        self._context.on_stuck(text)

    def survived(self, attempt: Try, *, cancelled: bool) -> None:
        """The try is over and the process lives. One that was cancelled proves nothing, so it stays a suspect."""
        delivery = attempt.delivery
        if delivery in self._charged:
            delivery.suspect = cancelled
            self._withdraw(delivery)
        if attempt.stuck:
            self._context.health.clear(f"The stuck handler of {delivery}")

    def withdraw_unstarted(self) -> None:
        """Takes back the charge of a suspect that is handed over before it could run."""
        for delivery in list(self._charged):
            if not delivery.shard.owned and delivery.state is not states.RUNNING:
                self._withdraw(delivery)

    async def _wait_until_alone(self, suspect: Delivery) -> None:
        self._alone = suspect
        self._quarantine.halt_all(True)
        await wait_while(lambda: suspect.shard.owned and self._quarantine.any_running())
        if suspect.shard.owned:
            self._scheduler.flush_settled()
            self._charge(suspect)
            await self._parked.flush()

    async def _set_aside(self, killer: Delivery) -> None:
        """Waits until the killer is durably gone, since a second killer would otherwise have it dead-lettered twice."""
        text = f"The process died or got stuck {killer.tries.crashes} times while running only this message"
        self._recovery.set_aside(killer, Crashed(text))
        self._quarantine.halt_all(True)
        try:
            await wait_while(lambda: killer in self._scheduler.held, _TIME_TO_SET_ASIDE)
            if killer not in self._scheduler.held:
                await self._parked.flush()
                if killer.shard.owned:
                    self._quarantine.killer_found()
        finally:
            self._quarantine.halt_all(False)

    def _charge(self, delivery: Delivery) -> None:
        if delivery not in self._charged:
            self._charged.add(delivery)
            delivery.suspect = True
            self._add_crashes(delivery, 1)

    def _withdraw(self, delivery: Delivery) -> None:
        if delivery in self._charged:
            self._charged.remove(delivery)
            self._add_crashes(delivery, -1)

    def _add_crashes(self, delivery: Delivery, count: int) -> None:
        delivery.tries = replace(delivery.tries, crashes=delivery.tries.crashes + count)
        self._parked.annotate(delivery)
