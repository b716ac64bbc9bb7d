"""Groups dead letters by what went wrong."""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import lru_cache

from redrive.brokers.records import Letter, LetterKind
from redrive.deadletters.parked import UNORDERED, KeyState

# A word with a digit in it is an id, an amount or an address, unless it is an HTTP status.
_PARTICULAR = re.compile(r"(?i)((?:^|\b(?:http|status|code)\W{1,3})[45]\d\d\b)|(?<![\w-])[\w-]*\d[\w-]*")
_LONGEST = 200
# An error type with more wordings than this is one cause.
_MOST_WORDINGS = 20
_ANY_WORDING = "(various messages)"


@dataclass(slots=True)
class Cause:
    """Letters of one consumer whose errors differ only in their numbers and ids, which `wording` shows as `#`."""

    id: str
    consumer: str
    kind: LetterKind
    error_type: str
    wording: str
    # The id of one of its letters.
    example: str
    count: int = 0
    # Epoch times, where any were recorded.
    first: float | None = None
    last: float | None = None
    # The keys that its letters hold, the messages that wait behind them, and the epoch time of the oldest hold.
    parked_keys: int = 0
    parked: int = 0
    parked_since: float | None = None

    def add(self, count: int, first: float | None, last: float | None) -> None:
        """Counts more letters, which failed between these epoch times."""
        self.count += count
        if first is not None and (self.first is None or first < self.first):
            self.first = first
        if last is not None and (self.last is None or last > self.last):
            self.last = last

    def add_parked(self, keys: int, messages: int, since: float | None) -> None:
        """Counts more parked keys, the oldest of which has waited from the epoch time `since`."""
        self.parked_keys += keys
        self.parked += messages
        self.parked_since = min(filter(None, (self.parked_since, since)), default=None)


class Tally:
    """A running count of letters by cause."""

    def __init__(self) -> None:
        self._families: dict[tuple[str, LetterKind, str], dict[str, Cause]] = {}
        # A crash can leave two copies of a letter, which share one hold.
        self._holds: set[tuple[str, str]] = set()

    def add(self, consumer: str, letter: Letter, key: KeyState = UNORDERED) -> None:
        """Counts one letter."""
        family = _family(consumer, letter)
        causes = self._families.setdefault(family, {})
        wording = _ANY_WORDING if _ANY_WORDING in causes else _wording(letter)
        if wording not in causes:
            causes[wording] = Cause(_id(family, wording), *family, wording, letter.id)
        causes[wording].add(1, letter.failure.failed_at, letter.failure.failed_at)
        if key.hold_id and (consumer, key.hold_id) not in self._holds:
            self._holds.add((consumer, key.hold_id))
            causes[wording].add_parked(1, key.parked, key.since)
        if len(causes) > _MOST_WORDINGS:
            whole = replace(causes.pop(wording), id=_id(family, _ANY_WORDING), wording=_ANY_WORDING)
            for part in causes.values():
                whole.add(part.count, part.first, part.last)
                whole.add_parked(part.parked_keys, part.parked, part.parked_since)
            self._families[family] = {_ANY_WORDING: whole}

    def causes(self) -> list[Cause]:
        """Returns the causes so far, the commonest first."""
        found = (replace(cause) for causes in self._families.values() for cause in causes.values())
        return sorted(found, key=lambda cause: -cause.count)


def cause_ids(consumer: str, letter: Letter) -> tuple[str, str]:
    """Returns the id of a letter's cause, and the id that it has if its error type has too many wordings."""
    family = _family(consumer, letter)
    return _id(family, _wording(letter)), _id(family, _ANY_WORDING)


def has_cause(consumer: str, letter: Letter, cause: str) -> bool:
    """Returns whether the letter has the cause with this id."""
    return cause in cause_ids(consumer, letter)


def _family(consumer: str, letter: Letter) -> tuple[str, LetterKind, str]:
    return consumer, letter.kind, letter.failure.error_type[:_LONGEST]


def _wording(letter: Letter) -> str:
    return _generalise(letter.failure.error_message[:_LONGEST].partition("\n")[0])


@lru_cache(1024)
def _generalise(line: str) -> str:
    return _PARTICULAR.sub(lambda match: match[1] or "#", line)


@lru_cache(1024)
def _id(family: tuple[str, ...], wording: str) -> str:
    return hashlib.blake2b(repr((family, wording)).encode(), digest_size=4).hexdigest()
