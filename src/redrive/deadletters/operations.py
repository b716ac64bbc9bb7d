"""What an operator can do with an app's dead letters."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import NamedTuple

from redrive.brokers.records import RawLetter, Record
from redrive.brokers.shared import audit
from redrive.brokers.shared.broker import Broker
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.brokers.shared.parking.summary import BlockedLane, ParkingSummary
from redrive.brokers.shared.scratch import IdSet, ScratchMap
from redrive.brokers.subscription import Subscription
from redrive.consumer import Consumer
from redrive.deadletters.bodies import decoded_body
from redrive.deadletters.causes import COMMON, VARIOUS, Cause, Tally
from redrive.deadletters.filters import EVERYTHING, Filter, Found
from redrive.deadletters.missing import MissingLetters
from redrive.deadletters.moving import Mover
from redrive.deadletters.parked import KeyState, ParkedKeys
from redrive.deadletters.progress import Progress
from redrive.deadletters.replay import Replay
from redrive.errors import BROKER_ERRORS, ConfigError
from redrive.values import Duration, optional_seconds, whole_number

TRIAL = 10
WAIT = 60.0

Report = Callable[[Progress], None]


class AuditEntry(NamedTuple):
    """An entry of the audit trail."""

    consumer: str
    action: audit.Action


class DeadLetters:
    """The dead letters of an app's consumers, and what can be done with them.

    `broker` is open. Close a generator that you leave unfinished, as with `contextlib.aclosing`.
    """

    def __init__(self, broker: Broker, consumers: Iterable[Consumer]) -> None:
        self._broker = broker
        self._consumers = {consumer.name: consumer for consumer in consumers}

    def include(self, consumers: Iterable[Consumer]) -> None:
        """Takes in more consumers, such as those of the topics that a pattern has come to match."""
        self._consumers |= {consumer.name: consumer for consumer in consumers}

    async def browse(self, chosen: Filter = EVERYTHING) -> AsyncGenerator[list[Found]]:
        """Yields the chosen letters in batches, none of them empty."""
        async with aclosing(self._scan(chosen)) as batches:
            async for consumer, box, letters in batches:
                yield [Found(consumer, box.read(raw)) for raw in letters]

    async def find(self, letter_id: str, consumer: str | None = None) -> Found | None:
        """Returns the letter with this id, if it is listed."""
        async with aclosing(self.browse(Filter(ids=[letter_id], consumer=consumer))) as batches:
            async for batch in batches:
                return batch[0]
        return None

    def decoded(self, found: Found) -> str | None:
        """A binary body as JSON, by its consumer's codec. None if it is text, or does not decode."""
        return decoded_body(found.letter, self._consumers[found.consumer])

    async def ids(self, chosen: Filter = EVERYTHING) -> list[str]:
        """The ids of the chosen letters."""
        return [letter_id for _, letter_id in await self.identify(chosen)]

    async def identify(self, chosen: Filter = EVERYTHING) -> list[tuple[str, str]]:
        """Each letter's consumer and id. `Filter.exactly` of these leaves alone what arrives after a confirmation."""
        async with aclosing(self._scan(chosen)) as batches:
            return [(consumer, raw.id) async for consumer, _, letters in batches for raw in letters]

    async def causes(self, chosen: Filter = EVERYTHING, parked: ParkedKeys | None = None) -> list[Cause]:
        """Returns the chosen letters' causes, the commonest first. It reads the parked keys unless it is given them."""
        tally, parked = Tally(), parked or await self.parked_keys(chosen.consumer)
        async with aclosing(self.browse(chosen)) as batches:
            async for batch in batches:
                for found in batch:
                    tally.add(*found, parked.of(*found))
        return tally.causes()

    async def parked_keys(self, consumer: str | None = None, *, allow_unknown: bool = False) -> ParkedKeys:
        """Reads which keys wait behind dead letters. It needs no running app.

        With `allow_unknown`, a consumer whose keys cannot be read is named in the result's `unknown`, and is no error.
        """
        read_at = time.time()
        summaries: dict[str, tuple[Subscription, ParkingSummary | Exception]] = {}
        for name, box in self._boxes(Filter(consumer=consumer)):
            subscription = self._consumers[name].subscription
            try:
                summaries[name] = subscription, await box.parking(ScratchMap(list[BlockedLane]))
            except BROKER_ERRORS as error:
                if not allow_unknown:
                    raise
                summaries[name] = subscription, error
        return ParkedKeys(summaries, read_at)

    async def key_states(
        self, chosen: Filter = EVERYTHING, parked: ParkedKeys | None = None
    ) -> dict[tuple[str, str], KeyState]:
        """Returns the state of each chosen letter's key, by its consumer and id. `parked` is as for `causes`."""
        parked = parked or await self.parked_keys(chosen.consumer)
        async with aclosing(self.browse(chosen)) as batches:
            return {(name, letter.id): parked.of(name, letter) async for batch in batches for name, letter in batch}

    async def parked_behind(self, found: Found, parked: ParkedKeys, limit: int) -> list[Record]:
        """Returns the first `limit` messages that wait behind a letter, in the order in which they will run."""
        box = self._broker.letter_box(self._consumers[found.consumer].subscription)
        records: list[Record] = []
        for lane in parked.lanes(found.consumer, parked.of(*found).hold_id or ""):
            records += await box.parked_behind(lane, limit - len(records))
        return records

    async def missing(self, parked: ParkedKeys) -> MissingLetters:
        """Returns the letters that hold a key and are not listed, the oldest first."""
        for consumer in parked.consumers_with_unseen():
            async with aclosing(self.browse(Filter(consumer=consumer))) as batches:
                async for batch in batches:
                    for found in batch:
                        parked.of(*found)
        return await self.still_holding(await parked.unseen())

    async def still_holding(self, missing: MissingLetters) -> MissingLetters:
        """Returns those missing letters whose keys still wait. A replay that has since run has freed its key."""
        parked = {consumer: await self.parked_keys(consumer) for consumer in missing.consumers}
        now = ((then, parked[then.consumer].as_missing(then.consumer, then.hold_id)) for then in missing)
        return await MissingLetters.collect(it if it and it.since == then.since else None for then, it in now)

    async def replay(
        self,
        chosen: Filter,
        *,
        by: str,
        rate: float | None = None,
        trial: int = TRIAL,
        wait: Duration | None = WAIT,
        verify: bool = False,
        body: bytes | None = None,
        dry_run: bool = False,
        report: Report = lambda _: None,
    ) -> Progress:
        """Sends each consumer `trial` letters, and the rest once those are handled, at most `rate` a second.

        The trial also takes a letter of each further cause. With `verify`, the replay waits for the trial's result
        even if no letters are left to hold back, and notes which consumers are not running. `body` replaces the body
        of the one chosen letter, whose old one stays in the audit trail.

        `wait` limits the wait for the trial's result. `by` names you in the audit trail. `dry_run` only counts, and
        `report` is called with each `Progress` on the way.
        """
        whole_number(trial, "trial", least=0)
        time_limit = optional_seconds(wait, "wait")
        if rate is not None and not 0 < rate < math.inf:
            raise ConfigError(f"rate must be a number of messages a second, above zero; got {rate!r}.")
        if body is not None and chosen.size != 1:
            raise ConfigError("A new body is for one letter. Choose exactly one, by its id.")
        if dry_run:
            return await self._count(chosen)
        chosen = await self._resolve(chosen)
        replay = Replay(chosen, by=by, rate=rate, trial=trial, wait=time_limit, verify=verify, body=body, report=report)
        return await replay.run(self._boxes(chosen))

    async def replay_edited(self, letter_id: str, body: bytes, *, by: str, consumer: str | None = None) -> bool:
        """Replays one letter with a new body, and keeps the old one in the audit trail. False if it is not there."""
        return bool((await self.replay(Filter(ids=[letter_id], consumer=consumer), by=by, trial=0, body=body)).done)

    async def discard(
        self, chosen: Filter, *, by: str, dry_run: bool = False, report: Report = lambda _: None
    ) -> Progress:
        """Deletes the chosen letters, which frees their keys."""
        return await self._act("discard", chosen, by, dry_run, report)

    async def _act(self, verb: audit.Verb, chosen: Filter, by: str, dry_run: bool, report: Report) -> Progress:
        if dry_run:
            return await self._count(chosen)
        chosen, total = await self._resolve(chosen), chosen.size
        mover: Mover = Mover(verb, by, chosen, None, lambda: report(Progress("moving", mover.done, total)))
        for consumer, box in self._boxes(chosen):
            await mover.move_all(consumer, box, chosen, None)
        return Progress("done", mover.done, mover.done)

    async def release(
        self, chosen: Filter, *, by: str, dry_run: bool = False, report: Report = lambda _: None
    ) -> Progress:
        """Frees the keys of the chosen letters. The letters stay, and a later replay runs out of order."""
        return await self._act("release", chosen, by, dry_run, report)

    async def release_missing(
        self, missing: MissingLetters, *, by: str, dry_run: bool = False, report: Report = lambda _: None
    ) -> Progress:
        """Frees the keys of these letters from `missing`, but not of any that has been listed again since."""
        choice = Filter(label="keys whose letters were missing")
        mover: Mover = Mover("release", by, choice, None, lambda: report(Progress("moving", mover.done, len(missing))))
        if dry_run:
            return Progress("done", len(missing), len(missing))
        for consumer in missing.consumers:
            wanted = IdSet(letter.hold_id for letter in missing if letter.consumer == consumer)
            now = await self.missing(await self.parked_keys(consumer))
            hold_ids = (it.hold_id for it in now if it.consumer == consumer and it.hold_id in wanted)
            await mover.free_holds(self._broker.letter_box(self._consumers[consumer].subscription), hold_ids)
        return Progress("done", mover.done, mover.done)

    async def audit(self, consumer: str | None = None) -> AsyncGenerator[AuditEntry]:
        """Yields each consumer's replays, discards and releases, oldest first, a batch to an entry."""
        for name, box in self._boxes(Filter(consumer=consumer)):
            async with aclosing(box.read_log()) as batches:
                async for batch in batches:
                    for entry in audit.decode(batch):
                        if isinstance(entry, audit.Action):
                            yield AuditEntry(name, entry)

    async def history(self) -> list[tuple[AuditEntry, int]]:
        """The audit trail by command, oldest first: its first batch, and how many letters it took in all."""
        runs: dict[tuple[str, str], tuple[AuditEntry, int]] = {}
        async with aclosing(self.audit()) as entries:
            async for entry in entries:
                first, size = runs.get(run := (entry.consumer, entry.action.run), (entry, 0))
                runs[run] = first, size + len(entry.action.ids)
        return sorted(runs.values(), key=lambda run: run[0].action.at)

    async def _resolve(self, chosen: Filter) -> Filter:
        """Works out which wordings "(various messages)" stands for, from all the letters of its error type."""
        if chosen.except_causes is not None or not (chosen.cause or "").lower().startswith(VARIOUS):
            return chosen
        whole_type = Filter(consumer=chosen.consumer, cause=chosen.cause, except_causes=frozenset())
        common = frozenset(cause.id for cause in await self.causes(whole_type) if cause.count >= COMMON)
        return replace(chosen, except_causes=common)

    async def _count(self, chosen: Filter) -> Progress:
        count = len(await self.ids(chosen))
        return Progress("done", count, count)

    async def _scan(self, chosen: Filter) -> AsyncGenerator[tuple[str, DeadLetterBox, Sequence[RawLetter]]]:
        chosen = await self._resolve(chosen)
        for consumer, box in self._boxes(chosen):
            async with aclosing(box.scan(ids=chosen.ids_of(consumer))) as batches:
                async for batch in batches:
                    if letters := chosen.choose(consumer, box, batch):
                        yield consumer, box, letters
                    # The app may share this loop, and a batch that is at hand comes without a wait.
                    await asyncio.sleep(0)

    def _boxes(self, chosen: Filter) -> list[tuple[str, DeadLetterBox]]:
        boxes = [
            (name, self._broker.letter_box(consumer.subscription))
            for name, consumer in self._consumers.items()
            if chosen.consumer in (None, name, consumer.subscription.name)
        ]
        if chosen.consumer is not None and not boxes:
            raise ConfigError(f"There is no consumer {chosen.consumer!r}. Choose from {', '.join(self._consumers)}.")
        return [(name, box) for name, box in boxes if chosen.letters is None or name in chosen.letters]
