"""Tells an outage, which holds a batch whole, from a bad row that only looks like one."""

from redrive.brokers.records import UNTRIED, Delivery
from redrive.consumer import Consumer
from redrive.engine.batches.parts import Part
from redrive.engine.circuits import Circuits
from redrive.engine.context import EngineContext
from redrive.engine.counts import Counts
from redrive.engine.outages import Outages
from redrive.engine.recovery import Recovery
from redrive.engine.tries import Try
from redrive.errors import TimedOut
from redrive.policy.matchers import chains, matches

# In place of a try's number, it marks a message that is to run alone.
_ALONE = -1


class Holding:
    """Decides whether a failed batch is held whole.

    It is held, with no try charged, until another try has succeeded since one of its messages last failed.
    """

    def __init__(
        self,
        consumer: Consumer,
        context: EngineContext,
        counts: Counts,
        outages: Outages,
        circuits: Circuits,
        recovery: Recovery,
    ) -> None:
        self._policy_for = consumer.policy_for
        self._clock = context.clock
        self._counts = counts
        self._outages = outages
        self._circuits = circuits
        self._recovery = recovery
        # How many tries had begun when a batch last failed as in an outage, and whether that was a time-out.
        self._last_failure = 0
        self._was_timeout = False
        self._has_marked_alone = False

    def hold(self, attempt: Try, part: Part, error: BaseException) -> bool:
        """Holds the part's heads if its error may be an outage's. Returns whether it did."""
        policy = self._policy_for(part.messages[0])
        verdict = policy.decide(error, UNTRIED.climbed, self._clock.wall(), self._clock.chance())
        if verdict.refusal:
            if part.is_split:
                # The split may itself have opened the circuit, and a new one from the top would only do so again.
                self._has_marked_alone = True
                for delivery in part.messages:
                    delivery.failed_in_batch = _ALONE
            for head in part.heads:
                self._recovery.failed(attempt, head, error)
            return True
        if verdict.pause is None:
            return False
        proven = self._circuits.proven(verdict.guard) if verdict.guard else self._outages.proven
        has_culprit = part.is_split or any(0 < self._failed_at(each) < proven for each in part.messages)
        self._last_failure, self._was_timeout = self._counts.begun, is_timeout(error)
        for delivery in part.messages:
            delivery.failed_in_batch = self._last_failure
        if not has_culprit:
            self._recovery.hold_together(attempt, part.heads, verdict)
        return not has_culprit

    def probes(self, part: Part) -> list[Delivery]:
        """Those of a new batch that must go alone, to learn whether they or a dependency are at fault."""
        holders = {each.probe.holder for each in self._circuits.down.values() if each.probe}
        # A pause would send a probe too, but only after the batch had waited out several more time-outs.
        if self._was_timeout and self._failed_at(first := part.messages[0]) >= max(self._outages.proven, 1):
            holders.add(first)
        if self._has_marked_alone:
            holders.update(each for each in part.messages if each.failed_in_batch == _ALONE)
        return [delivery for delivery in part.messages if delivery in holders] if holders else []

    def partly_succeeded(self, attempt: Try) -> None:
        """A batch that named some failures has succeeded with its other messages."""
        self._outages.succeeded(attempt)
        self._circuits.succeeded(attempt)

    def _failed_at(self, delivery: Delivery) -> int:
        # The parking lot does not store this mark, so what comes back from it may have been in any batch.
        return delivery.failed_in_batch or (self._last_failure if delivery.parked_in else 0)


def is_timeout(error: BaseException) -> bool:
    """Whether the try ran out of time, the handler's own or a client's."""
    return any(matches(TimedOut, link) for chain in chains(error) for link in chain)
