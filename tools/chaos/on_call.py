"""Deals with the run's dead letters as a person on call would, and remembers what was done to each."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from redrive import BrokerUnreachable, PublishError
from redrive.brokers.records import Letter
from redrive.brokers.shared.broker import Broker
from redrive.consumer import Consumer
from redrive.deadletters import DeadLetters, Filter
from tools.chaos.ledger import Letters
from tools.chaos.messages import is_garbled, number_of

_T = TypeVar("_T")
_NAME = "chaos"
_TRIES = 120


class Operator:
    """It mends the handler by writing a number to the file `mended`. Messages below that number no longer fail."""

    def __init__(self, broker: Broker, consumer: Consumer, mended: Path) -> None:
        self.record = Letters()
        self._broker = broker
        self._subscription = consumer.subscription
        self._letters = DeadLetters(broker, [consumer])
        self._mended = mended
        self._mended_below = 0
        self.mend(0)

    def mend(self, below: int) -> None:
        """Makes the handler stop failing on the messages below that number."""
        self._mended_below = max(self._mended_below, below)
        draft = self._mended.with_suffix(".new")
        draft.write_text(str(self._mended_below))
        draft.replace(self._mended)

    async def look(self) -> list[Letter]:
        """The dead letters, in the order in which their messages were published."""

        async def read() -> list[Letter]:
            return [letter async for batch in self._broker.dead_letters(self._subscription) for letter in batch]

        letters = sorted(await _patiently(read), key=_number)
        self.record.seen |= Counter(map(_number, letters))
        return letters

    async def count_parked(self) -> int:
        """How many keys are still held, plus how many messages are still in the lots."""
        summary = await _patiently(self._broker.letter_box(self._subscription).parking)
        return len(summary.blocked) + summary.parked + summary.returning

    async def replay(self, letters: Sequence[Letter]) -> None:
        """A letter that does not decode is corrected first."""
        for letter in letters:
            if is_garbled(number := _number(letter)):
                await _patiently(partial(self._letters.replay_edited, letter.id, b"%d" % number, by=_NAME))
        others = _chosen([letter for letter in letters if not is_garbled(_number(letter))])
        await _patiently(partial(self._letters.replay, others, by=_NAME, trial=0))

    async def mend_most_and_replay(self) -> None:
        """The newest quarter of the letters fail again."""
        if letters := await self.look():
            self.mend(_number(letters[len(letters) * 3 // 4]))
            await self.replay(letters)

    async def discard_some(self) -> None:
        """Discards every second dead letter."""
        letters = (await self.look())[::2]
        await _patiently(partial(self._letters.discard, _chosen(letters), by=_NAME))
        self.record.discarded.update(map(_number, letters))

    async def release_some(self) -> None:
        """Releases the key of every second dead letter."""
        letters = (await self.look())[::2]
        await _patiently(partial(self._letters.release, _chosen(letters), by=_NAME))
        self.record.released.update(map(_number, letters))


def _number(letter: Letter) -> int:
    return number_of(letter.body)


def _chosen(letters: Sequence[Letter]) -> Filter:
    return Filter(ids=[letter.id for letter in letters])


async def _patiently(action: Callable[[], Awaitable[_T]]) -> _T:
    """The last fault may have cut this process off too."""
    for _ in range(_TRIES):
        try:
            return await action()
        except (BrokerUnreachable, PublishError):
            await asyncio.sleep(0.5)
    return await action()
