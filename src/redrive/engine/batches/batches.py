"""Stands between the workers and the scheduler, so that each try carries a batch.

A try is known by its batch's first message, which takes the same path as a message of any other consumer.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

from redrive.batch import Batch
from redrive.batch_binding import Undecodable
from redrive.brokers.records import UNTRIED, Delivery
from redrive.current import current_try
from redrive.engine.batches.filling import Filling
from redrive.engine.batches.holding import Holding, is_timeout
from redrive.engine.batches.parts import Part, Run, cut_before, divide, part_of
from redrive.engine.counts import Counts
from redrive.engine.handler import Call
from redrive.engine.outages import Outages
from redrive.engine.recovery import Recovery
from redrive.engine.scheduler import Scheduler
from redrive.engine.tries import Try
from redrive.errors import Skip

# Each round of splitting costs a whole time-out, so such a batch is cut finely: a thousand rows take two rounds.
_PARTS_AFTER_TIMEOUT = 32


class Batches:
    """Forms batches, and settles, holds or splits them."""

    def __init__(
        self,
        batch: Batch,
        counts: Counts,
        scheduler: Scheduler,
        filling: Filling,
        holding: Holding,
        outages: Outages,
        recovery: Recovery,
        wake: Callable[[], None],
    ) -> None:
        self._batch = batch
        self._counts = counts
        self._scheduler = scheduler
        self._filling = filling
        self._holding = holding
        self._outages = outages
        self._recovery = recovery
        self._wake = wake
        # The last is next, so that a split reaches single messages soon and the brake sees a bad release.
        self._waiting: list[Part] = []
        # By their first message. One that is not listed is that message alone.
        self._taken: dict[Delivery, Part] = {}

    def startable(self) -> int:
        """About how many batches `take` would give now."""
        if self._scheduler.is_halted:
            return 0
        ready = self._scheduler.startable()
        return len(self._waiting) + (-(-ready // self._batch.size) if ready and self._filling.is_done() else 0)

    def take(self) -> Delivery | None:
        """The first message of the batch to try next, if any may start."""
        if not self.startable():
            return None
        if not self._waiting:
            self._form()
        part = self._waiting.pop()
        if len(part.messages) > 1 or part.after:
            self._taken[part.messages[0]] = part
        self._wake()
        return part.messages[0]

    def around(self, call: Callable[[Any], Any]) -> Call:
        """Turns the call of a batch handler into a call with the batch's first message."""

        def call_with_batch(first: Delivery) -> Any:
            messages = self._taken[first].messages if first in self._taken else [first]
            for delivery in messages[1:]:
                delivery.state = delivery.state.start
            cast(Try, current_try.get()).batch = messages
            return call(messages)

        return call_with_batch

    def settle(self, first: Delivery) -> None:
        """The batch has succeeded."""
        part = self._end(first)
        self._counts.succeeded_beside += len(part.messages) - 1
        self._report_recoveries(part.messages[1:])
        self._settle(part)

    def skipped(self, first: Delivery) -> None:
        """The handler raised `Skip` for a message that was alone."""
        self._recovery.handled(first)
        self._settle(self._end(first))

    def cancelled(self, first: Delivery) -> None:
        """A shutdown or a rebalance ended the try. Messages of the shards that stay will run again."""
        self._dissolve(self._end(first))

    def failed(self, attempt: Try, first: Delivery, error: BaseException) -> None:
        """Passes the error on to the messages that it belongs to, or looks for them."""
        part = self._end(first)
        if attempt.named and error is attempt.named:
            self._fail_named(attempt, part, attempt.named.errors)
        elif len(part.messages) == 1:
            self._scheduler.put_back(part.after)
            self._recovery.failed(attempt, first, error)
        elif isinstance(error, Undecodable) and error.places:
            self._stop(part)
            self._add(self._single_out(part, {part.messages[place] for place in error.places}.__contains__))
        elif self._holding.hold(attempt, part, error):
            self._scheduler.put_back(part.followers)
        else:
            # A split records no failure, so dissolving its parts would only form the same batch again at once.
            self._stop(part)
            return self._add(divide(part, _PARTS_AFTER_TIMEOUT if is_timeout(error) else 2))
        if self._outages.stops_arrivals:
            self.dissolve_waiting()
        return None

    def dissolve_waiting(self) -> None:
        """Returns the parts that have not started to the scheduler, as before a rebalance or in an outage."""
        while self._waiting:
            self._dissolve(self._waiting.pop())

    def _form(self) -> None:
        self._filling.reset()
        part = Part(*self._scheduler.take_batch(self._batch.size, self._batch.max_bytes))
        alone = {
            each for each in part.messages if (each.tries is not UNTRIED or each.suspect) and self._runs_alone(each)
        }
        alone.update(self._holding.probes(part))
        self._waiting += reversed(self._single_out(part, alone.__contains__) if alone else [part])

    def _runs_alone(self, delivery: Delivery) -> bool:
        """A message that may fail or crash a whole batch does. One that the handler can name does not."""
        record = self._scheduler.held.get(delivery)
        return delivery.suspect or (delivery.tries.failed > 0 and not (record and record.was_named))

    def _single_out(self, part: Part, is_alone: Callable[[Delivery], bool]) -> list[Part]:
        """Makes a part of each such head, and one of the rest. A lane's messages wait from such a follower on."""
        together: list[Run] = []
        alone: list[Part] = []
        for before, rest in cut_before(part.runs(), is_alone):
            if before:
                together.append(before)
            else:
                alone.append(Part([rest.pop(0)], 1))
            self._scheduler.put_back(rest)
        return [part_of(together, is_split=part.is_split), *alone] if together else alone

    def _fail_named(self, attempt: Try, part: Part, errors: Mapping[int, BaseException]) -> None:
        """A lane's messages after a failed one run again after it, whatever the handler made of them."""
        named = {part.messages[place]: error for place, error in errors.items()}
        skipped = {delivery for delivery, error in named.items() if isinstance(error, Skip)}
        runs = list(cut_before(part.runs(), (named.keys() - skipped).__contains__))
        self._scheduler.put_back(part.after)
        done = [delivery for before, _ in runs for delivery in before]
        succeeded = [delivery for delivery in done if delivery not in skipped]
        self._counts.count_partial(len(succeeded), len(done) - len(succeeded))
        self._report_recoveries(succeeded)
        for delivery in skipped.intersection(done):
            self._recovery.handled(delivery)
        self._scheduler.settle_batch(done, [before[0] for before, rest in runs if not rest])
        if succeeded:
            self._holding.partly_succeeded(attempt)
        for failed, *later in (rest for _, rest in runs if rest):
            self._scheduler.put_back(later)
            self._recovery.failed(attempt, failed, named[failed], was_named=True)
            if succeeded:
                # Its neighbours' successes lie between it and the next failure, for the pause and the brake.
                self._outages.succeeded(attempt)

    def _report_recoveries(self, deliveries: list[Delivery]) -> None:
        for delivery in [each for each in deliveries if each.tries is not UNTRIED or each.replayed]:
            self._recovery.recovered(delivery)

    def _settle(self, part: Part) -> None:
        self._scheduler.settle_batch(part.messages, () if part.after else part.heads)
        if after := list(part.after):
            after[0].state = after[0].state.make_ready
            size = len(part.messages)
            self._add([Part(after[:size], 1, after[size:], True)])

    def _end(self, first: Delivery) -> Part:
        return self._taken.pop(first, None) or Part([first], 1)

    def _stop(self, part: Part) -> None:
        """Leaves the part's messages waiting for the parts that it is divided into."""
        self._scheduler.put_back(part.after)
        for delivery in part.heads:
            delivery.state = delivery.state.make_ready
        for delivery in part.messages[part.head_count :]:
            delivery.state = delivery.state.queue

    def _add(self, parts: list[Part]) -> None:
        for part in reversed(parts):
            if all(delivery.shard.owned for delivery in (*part.messages, *part.after)):
                self._waiting.append(part)
            else:
                self._dissolve(part)
        self._wake()

    def _dissolve(self, part: Part) -> None:
        self._scheduler.put_back(part.followers)
        self._scheduler.put_back_heads(part.heads)
