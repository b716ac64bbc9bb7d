"""Carries out the policy's verdict on a failed try."""

from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from redrive.brokers.records import Delivery, Failure, Route
from redrive.consumer import Consumer
from redrive.engine import states
from redrive.engine.causes import message_of, trace_of, type_name
from redrive.engine.circuits import REFUSED_WAIT, Circuits
from redrive.engine.context import EngineContext
from redrive.engine.counts import Counts
from redrive.engine.handoffs import HandOffs
from redrive.engine.held import HeldRecord
from redrive.engine.outages import Outages
from redrive.engine.parking.parked import ParkedLanes
from redrive.engine.receipts import Receipts
from redrive.engine.scheduler import Scheduler
from redrive.engine.tries import Try
from redrive.errors import CircuitOpen, Stopped
from redrive.policy.matchers import Chain
from redrive.policy.steps import Ignore, Invalid, Retry, RetryLater, Stop
from redrive.policy.table import Verdict
from redrive.telemetry.events import GaveUp, Recovered, RetryScheduled

# The wait before a try that the brake made free, where the policy names none.
_BRAKED_WAIT = 0.2
# The wait before a last try is repeated, while the brake may be about to come on.
_DEFERRED_WAIT = 2.0
# How long a message may hold up other keys while nothing shows whether it or a dependency is at fault.
_LONGEST_BLOCKADE = 3600.0


class Recovery:
    """Decides whether a failed try is charged, and then retries the message, forwards it or settles it."""

    def __init__(
        self,
        consumer: Consumer,
        context: EngineContext,
        parked: ParkedLanes,
        counts: Counts,
        scheduler: Scheduler,
        outages: Outages,
        circuits: Circuits,
        handoffs: HandOffs,
        receipts: Receipts,
        on_backoff: Callable[[], None],
        on_dead_letter: Callable[[Delivery, BaseException], None],
    ) -> None:
        self._name = consumer.name
        self._policy_for = consumer.policy_for
        self._redact = consumer.redact
        self._clock = context.clock
        self._emit = context.emit
        self._fail = context.fail
        self._parked = parked
        self._settlements = parked.settlements
        self._counts = counts
        self._scheduler = scheduler
        self._outages = outages
        self._circuits = circuits
        self._handoffs = handoffs
        self._receipts = receipts
        self._on_backoff = on_backoff
        self._on_dead_letter = on_dead_letter

    def recovered(self, delivery: Delivery) -> None:
        """Reports the success of a message that had failed or been replayed."""
        self.handled(delivery)
        if delivery.tries.failed:
            record = self._scheduler.held.get(delivery)
            self._emit(Recovered(self._name, repr(delivery), delivery.tries.failed + 1, record.cause if record else ""))

    def skipped(self, delivery: Delivery) -> None:
        """Settles a message whose handler raised `Skip`."""
        self.handled(delivery)
        self._scheduler.settle(delivery)

    def failed(self, attempt: Try, delivery: Delivery, error: BaseException, *, was_named: bool = False) -> None:
        """Asks the policy what the error means, and does that."""
        policy = self._policy_for(delivery)
        rules = policy.rule_ids
        tries = delivery.tries.under(rules)
        verdict = policy.decide(error, tries.climbed, self._clock.wall(), self._clock.chance())
        record = self._record(delivery, verdict.chain)
        record.guard, record.was_named = verdict.guard, was_named
        record.waits_for_guard = isinstance(verdict.refusal, CircuitOpen)
        # A failure leaves room in the ready queue too, which the scheduler notices when it flushes.
        self._scheduler.flush_soon()

        if isinstance(verdict.refusal, CircuitOpen):
            self._circuits.refused(verdict.refusal, record)
            return self._retry_in_place(delivery, record, REFUSED_WAIT, "refused")
        if verdict.refusal:
            return self._retry_in_place(delivery, record, verdict.wait, "refused")

        free_wait = verdict.free_wait if self._is_free(delivery, verdict, record) else None
        is_deferred = self._note_failure(attempt, delivery, record, verdict)
        if free_wait is None and self._outages.brake.is_on:
            free_wait = verdict.wait if isinstance(verdict.step, Retry) else _BRAKED_WAIT
        elif is_deferred:
            free_wait = _DEFERRED_WAIT
        if free_wait is not None:
            # The brake may have just taken this message's charges back.
            delivery.tries = delivery.tries.under(rules).after_failure(None, rules)
            return self._retry_in_place(delivery, record, free_wait, "free")
        if isinstance(verdict.step, Stop):
            # The try is not recorded, so that the message meets this step again until someone mends the cause.
            self._gave_up(delivery, record, "stopped", delivery.tries.failed + 1)
            return self.stop(delivery, f"met the policy's Stop() and was left unsettled: {record.cause}")
        delivery.tries = tries.after_failure(verdict.rule, rules)
        return self._climb(delivery, record, verdict)

    def cancelled(self, delivery: Delivery) -> None:
        """Gives back a message whose try a shutdown or a rebalance ended."""
        self._scheduler.give_back(delivery)

    def hold_together(self, attempt: Try, heads: list[Delivery], verdict: Verdict) -> None:
        """Holds the heads of a batch that met an outage. It counts as one failure, and no try is charged."""
        first = self._record(heads[0], verdict.chain)
        first.guard = verdict.guard
        self._note_failure(attempt, heads[0], first, verdict)
        self._will_retry(heads[0], first, verdict.wait, "free")
        for head in heads:
            record = self._held(head)
            record.guard, record.error_type, record.error_message = first.guard, first.error_type, first.error_message
            record.next_try_at = self._clock.now() + verdict.wait
            self._scheduler.back_off(head, verdict.wait)
        self._scheduler.flush_soon()
        self._on_backoff()

    def stop(self, delivery: Delivery, why: str) -> None:
        """Stops the app. `why` completes a sentence that begins with the message's name."""
        delivery.state = delivery.state.stop
        self._fail(Stopped(f"{delivery} {why}"))

    def set_aside(self, delivery: Delivery, error: Exception) -> None:
        """Dead-letters the message without asking the policy."""
        record = self._record(delivery, (error,))
        self._forward(delivery, record, "error", self._failure(delivery, record, (error,)), error)

    def dead_letter_now(self, delivery: Delivery, by: str) -> None:
        """Dead-letters a held message under its last error. That error's frames were not kept."""
        record = self._scheduler.held[delivery]
        record.next_try_at = None
        note = f"Dead-lettered by {by}, with tries still to come."
        now = self._clock.wall()
        failure = Failure(record.error_type, record.error_message, record.error_type, note, delivery.tries, now)
        self._forward(delivery, record, "error", failure, Exception(f"{note} {record.cause}"), frees_key=True)

    def handled(self, delivery: Delivery) -> None:
        """Reports a message that is about to be settled for good, in case it was a replayed letter."""
        self._receipts.tell(delivery, "handled")
        if delivery.replayed:
            self._parked.letter_finished(delivery)

    def _climb(self, delivery: Delivery, record: HeldRecord, verdict: Verdict) -> None:
        match verdict.step:
            case Retry():
                self._retry_in_place(delivery, record, verdict.wait, "in_place")
            case RetryLater():
                self._will_retry(delivery, record, verdict.wait, "later")
                failure = self._failure(delivery, record, verdict.chain, later=verdict)
                self._forward(delivery, record, "retry", failure, verdict.chain[0])
            case Ignore():
                self.handled(delivery)
                self._gave_up(delivery, record, "ignored", delivery.tries.failed)
                self._scheduler.settle(delivery)
            case step:
                route: Route = "invalid" if isinstance(step, Invalid) else "error"
                self._forward(delivery, record, route, self._failure(delivery, record, verdict.chain), verdict.chain[0])

    def _held(self, delivery: Delivery) -> HeldRecord:
        records = self._scheduler.held
        if (record := records.get(delivery)) is None:
            record = records[delivery] = HeldRecord(self._clock.now(), self._counts.begun, delivery)
        return record

    def _record(self, delivery: Delivery, chain: Chain) -> HeldRecord:
        record, error = self._held(delivery), _headline(chain)
        record.error_type = type_name(error)
        record.error_message = message_of(error, self._redact)
        record.next_try_at = None
        return record

    def _is_free(self, delivery: Delivery, verdict: Verdict, record: HeldRecord) -> bool:
        """The charging rule of `Pause`: whether no message has begun and succeeded since this one last failed."""
        if verdict.pause is None:
            return False
        held_for = self._clock.now() - record.since
        if verdict.pause.limit is not None and held_for >= verdict.pause.limit:
            return False
        is_lone = len(self._scheduler.held) == 1
        if held_for >= _LONGEST_BLOCKADE and is_lone and self._scheduler.holds_up_other_keys(delivery):
            return False
        proven = self._circuits.proven(record.guard) if record.guard else self._outages.proven
        return proven <= record.failed_at_try

    def _note_failure(self, attempt: Try, delivery: Delivery, record: HeldRecord, verdict: Verdict) -> bool:
        """Tells all that watch for shared failures. Returns whether the brake keeps the ladder from ending."""
        brake, counts = self._outages.brake, self._counts
        was_on = brake.is_on
        brake.failed(delivery, record, verdict, counts.succeeded)
        # The rest of its own batch may have succeeded, or a try that began after it.
        may_be_shared = verdict.is_unforeseen and not delivery.replayed and attempt.number > self._outages.proven
        is_deferred = may_be_shared and brake.defers_ending(
            record,
            verdict,
            self._scheduler.count_behind,
            begun=counts.begun,
            proven=self._outages.proven,
            now=self._clock.now(),
        )
        self._outages.failed(attempt, delivery, record, verdict)
        if record.guard:
            self._circuits.failed(record.guard, record, verdict.pause)
        record.failed_at_try = counts.begun
        record.failures += 1
        if brake.is_on and not was_on:
            self._take_back_charges(brake.run)
        return is_deferred

    def _take_back_charges(self, records: set[HeldRecord]) -> None:
        """Makes the tries that set the brake off free too, since their failures turn out to be shared."""
        for record in records:
            held = record.holder
            if isinstance(held, Delivery) and held.state is not states.FORWARDING and held.tries.charged:
                held.tries = replace(held.tries, charged=(), rules=())
                self._settlements.annotate(held)

    def _retry_in_place(
        self, delivery: Delivery, record: HeldRecord, wait: float, how: Literal["in_place", "free", "refused"]
    ) -> None:
        if delivery.parked_in:
            # The lot stores these tries for the lane's first message, so it must know which that is.
            self._scheduler.flush_settled()
        self._settlements.annotate(delivery)
        self._on_backoff()
        self._will_retry(delivery, record, wait, how)
        record.next_try_at = self._clock.now() + wait
        self._scheduler.back_off(delivery, wait)

    def _failure(self, delivery: Delivery, record: HeldRecord, chain: Chain, later: Verdict | None = None) -> Failure:
        now, trace = self._clock.wall(), trace_of(_headline(chain), self._redact)
        delay, due = (later.delay, now + later.wait) if later else (0.0, 0.0)
        return Failure(
            record.error_type, record.error_message, type_name(chain[-1]), trace, delivery.tries, now, delay, due
        )

    def _forward(
        self,
        delivery: Delivery,
        record: HeldRecord,
        route: Route,
        failure: Failure,
        error: BaseException,
        *,
        frees_key: bool = False,
    ) -> None:
        """Sends a message's copy. Its key stays blocked meanwhile, or a crash could run it after later messages."""
        frees_key |= route == "retry"
        blocks = not frees_key and self._parked.would_block(delivery)
        keeps_hold = not (frees_key or blocks) and self._parked.may_hold_key(delivery)

        async def block() -> None:
            self._scheduler.flush_settled()
            await self._parked.block(delivery, self._scheduler.take_behind(delivery))

        def ended(confirmed: bool) -> None:
            if not confirmed:
                self._scheduler.give_back(delivery)
                return self._parked.letter_left(delivery)
            if frees_key and delivery.replayed:
                self._parked.letter_finished(delivery)
            if route != "retry":
                self._receipts.tell(delivery, "failed", record.cause)
                tries = delivery.tries.failed + delivery.tries.crashes
                self._gave_up(delivery, record, route, tries, holds_key=blocks, keeps_hold=keeps_hold)
                self._on_dead_letter(delivery, error)
            self._scheduler.settle_forwarded(delivery)
            if blocks:
                self._scheduler.flush_settled()
            return self._parked.letter_left(delivery)

        delivery.state = delivery.state.forward
        self._handoffs.start(delivery, route, failure, block if blocks else None, ended)

    def _will_retry(
        self, delivery: Delivery, record: HeldRecord, wait: float, how: Literal["in_place", "later", "free", "refused"]
    ) -> None:
        self._receipts.tell(delivery, "retrying", record.cause)
        self._emit(RetryScheduled(self._name, repr(delivery), delivery.tries.failed, how, wait, record.error_type))

    def _gave_up(
        self,
        delivery: Delivery,
        record: HeldRecord,
        outcome: Literal["invalid", "error", "ignored", "stopped"],
        tries: int,
        *,
        holds_key: bool = False,
        keeps_hold: bool = False,
    ) -> None:
        cause = record.error_type, record.error_message
        self._emit(GaveUp(self._name, repr(delivery), tries, outcome, *cause, holds_key, keeps_hold))


def _headline(chain: Chain) -> BaseException:
    """The error to name: the outermost, except that an exception group says nothing by itself."""
    for link in chain:
        if not isinstance(link, BaseExceptionGroup):
            return link
    return chain[0]
