"""Runs a consumer's suspects as `brokers/shared/suspicion.py` decides, and records what becomes of them."""

from msgspec.structs import replace

from redrive.brokers.records import Delivery, Tries
from redrive.brokers.shared import suspicion
from redrive.consumer import Consumer
from redrive.engine import states
from redrive.engine.context import EngineContext
from redrive.engine.counts import Counts
from redrive.engine.outages import Outages
from redrive.engine.parking.settlements import Settlements
from redrive.engine.recovery import Recovery
from redrive.engine.scheduler import Scheduler
from redrive.engine.timers import wait_while
from redrive.engine.tries import Try
from redrive.errors import Crashed, TimedOut
from redrive.values import spell_duration

# How long everything waits for a killer's dead letter, whose destination may be refusing it.
_TIME_TO_SET_ASIDE = 5.0


class Isolation:
    """One consumer's handling of the messages that may be killing its process.

    It charges a crash before a suspect runs and takes it back after, since a dead process can record nothing.
    """

    def __init__(
        self,
        consumer: Consumer,
        context: EngineContext,
        counts: Counts,
        settlements: Settlements,
        scheduler: Scheduler,
        outages: Outages,
        recovery: Recovery,
    ) -> None:
        self._consumer = consumer
        self._context = context
        self._quarantine = context.quarantine
        self._counts = counts
        self._settlements = settlements
        self._scheduler = scheduler
        self._outages = outages
        self._recovery = recovery
        self._charged: set[Delivery] = set()
        self._alone: Delivery | None = None
        # For each message that has let others go first, how many tries had succeeded here when it came back.
        self._successes_at_return: dict[Delivery, int] = {}
        self._has_logged_suspects = False

    async def begin(self, suspect: Delivery) -> bool:
        """Returns whether to try the suspect now. If so, call `end` when its try is over."""
        suspect.state = suspect.state.isolate
        if suspicion.is_killer(suspect.tries):
            await self._set_aside(suspect)
            self._outages.try_ended(suspect)
            return False
        head_start = 0.0 if suspect in self._successes_at_return else suspicion.head_start_for_others(suspect.tries)
        if self._quarantine.is_cleared(suspect):
            suspect.suspect = False
        else:
            if not head_start:
                self._log(suspect)
            await self._charge_durably(suspect)
        lets_others_go_first = False
        if not suspect.shard.owned:
            self._scheduler.give_back(suspect)
        elif not self._scheduler.decode_if_unsorted(suspect):
            lets_others_go_first = head_start > 0
            if not lets_others_go_first:
                return True
        await self.end(suspect)
        if lets_others_go_first:
            self._successes_at_return[suspect] = self._counts.succeeded
            self._scheduler.back_off(suspect, min(head_start, self._consumer.subscription.timeout or head_start))
        self._scheduler.isolation_ended(suspect)
        self._outages.try_ended(suspect)
        return False

    async def end(self, suspect: Delivery) -> None:
        """Lets the app go on. Nothing else may run, and perhaps crash, while a lone suspect's charge still stands."""
        if self._alone is not suspect:
            return self._withdraw(suspect)
        try:
            self._scheduler.flush_settled()
            self._withdraw(suspect)
            return await self._settlements.flush()
        finally:
            self._alone = None
            self._quarantine.halt_all(False)

    def stuck(self, attempt: Try) -> None:
        """Reports a handler that ignores its time-out. Only a restart can end it."""
        delivery = attempt.delivery
        self._withdraw(delivery)
        others_succeed = self._counts.succeeded > self._successes_at_return.pop(delivery, self._counts.succeeded)
        may_be_outage = not others_succeed and self._pauses_for_timeouts(delivery)
        for each in attempt.deliveries:
            self._store(each, suspicion.after_sticking(each.tries, may_be_outage=may_be_outage))
        lasted = spell_duration(self._context.clock.now() - attempt.began)
        text = f"The handler of {delivery} is stuck: it timed out and is still running after {lasted}"
        self._context.health.report(f"The stuck handler of {delivery}", text, "dead")
        self._context.on_stuck(text)

    def survived(self, attempt: Try, *, cancelled: bool) -> None:
        """The try is over and the process lives. One that was cancelled proves nothing, so it stays a suspect."""
        delivery = attempt.delivery
        if delivery in self._charged or attempt.stuck:
            delivery.suspect = cancelled
            self._withdraw(delivery)
            for each in () if cancelled else attempt.deliveries:
                self._successes_at_return.pop(each, None)
                self._store(each, suspicion.after_surviving(each.tries))
        if attempt.stuck:
            self._context.health.clear(f"The stuck handler of {delivery}")

    def withdraw_unstarted(self) -> None:
        """Takes back the charge of a suspect that is handed over before it could run."""
        for delivery in list(self._charged):
            if not delivery.shard.owned and delivery.state is not states.RUNNING:
                self._withdraw(delivery)
        self._successes_at_return = {each: at for each, at in self._successes_at_return.items() if each.shard.owned}

    async def _charge_durably(self, suspect: Delivery) -> None:
        if suspicion.must_run_alone(suspect.tries):
            self._alone = suspect
            self._quarantine.halt_all(True)
            await wait_while(lambda: suspect.shard.owned and self._quarantine.any_running())
        if suspect.shard.owned:
            self._scheduler.flush_settled()
            self._charged.add(suspect)
            self._add_crashes(suspect, 1)
            with self._quarantine.starting():
                await self._settlements.flush()

    def _log(self, suspect: Delivery) -> None:
        note = self._context.health.note
        if suspicion.must_run_alone(suspect.tries):
            note(f"{suspect} was running when a process died, so it runs alone and all others wait.", warning=True)
        elif not (suspect.tries.stuck or self._has_logged_suspects):
            self._has_logged_suspects = True
            note(
                f"Some messages of {self._consumer.name}, such as {suspect}, were unfinished at two unclean ends. "
                "Each is marked before it starts, so that another crash shows which were running.",
                warning=True,
            )

    async def _set_aside(self, killer: Delivery) -> None:
        """Waits until the killer is durably gone, since a second killer would otherwise have it dead-lettered twice."""
        tries = killer.tries
        explains_crashes = tries.crashes >= suspicion.MAX_CRASHES
        if explains_crashes:
            text = f"The process died {tries.crashes} times while running this message, after the first time alone"
        else:
            text = f"The handler got stuck on this message {tries.stuck} times"
        # A dead letter has one count for both.
        killer.tries = replace(tries, crashes=tries.crashes + tries.stuck, stuck=0)
        self._recovery.set_aside(killer, Crashed(text))
        self._quarantine.halt_all(True)
        try:
            await wait_while(lambda: killer in self._scheduler.held, _TIME_TO_SET_ASIDE)
            if killer not in self._scheduler.held:
                await self._settlements.flush()
                if killer.shard.owned and explains_crashes:
                    self._quarantine.killer_found()
        finally:
            self._quarantine.halt_all(False)

    def _pauses_for_timeouts(self, delivery: Delivery) -> bool:
        verdict = self._consumer.policy.decide(TimedOut(), delivery.tries.climbed, self._context.clock.wall(), 0.0)
        return verdict.pause is not None

    def _withdraw(self, delivery: Delivery) -> None:
        if delivery in self._charged:
            self._charged.remove(delivery)
            self._add_crashes(delivery, -1)

    def _add_crashes(self, delivery: Delivery, count: int) -> None:
        self._store(delivery, replace(delivery.tries, crashes=delivery.tries.crashes + count))

    def _store(self, delivery: Delivery, tries: Tries) -> None:
        if tries != delivery.tries:
            delivery.tries = tries
            self._settlements.annotate(delivery)
