"""Groups dead letters by what went wrong."""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache

from redrive.brokers.records import Letter, LetterKind
from redrive.brokers.shared.scratch import IdSet, scratch_database
from redrive.deadletters.parked import UNORDERED, KeyState

# A word with a digit in it is an id, an amount or an address, unless it is an HTTP status.
_PARTICULAR = re.compile(r"(?i)((?:^|\b(?:http|status|code)\W{1,3})[45]\d\d\b)|(?<![\w-])[\w-]*\d[\w-]*")
_LONGEST = 200
# Where an error type has more wordings than this, those that are not common are counted as one cause.
MOST_WORDINGS = 20
# A wording with this many letters is always a cause of its own.
COMMON = 5
# How the id of the cause that gathers the rare wordings begins.
VARIOUS = "various-"
_MOST_IN_MEMORY = 1000

_SCHEMA = """CREATE TABLE wordings (
    various, id PRIMARY KEY, consumer, kind, error_type, wording, message, example,
    count, first, last, parked_keys, parked, parked_since)"""
_ADD = """INSERT INTO wordings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
    message = CASE message WHEN excluded.message THEN message ELSE wording END,
    count = count + excluded.count,
    first = coalesce(min(first, excluded.first), first, excluded.first),
    last = coalesce(max(last, excluded.last), last, excluded.last),
    parked_keys = parked_keys + excluded.parked_keys,
    parked = parked + excluded.parked,
    parked_since = coalesce(min(parked_since, excluded.parked_since), parked_since, excluded.parked_since)"""
_CAUSES = f"""
    WITH crowded AS (SELECT various FROM wordings GROUP BY various HAVING count(*) > {MOST_WORDINGS})
    SELECT rowid AS place, id, consumer, kind, error_type, wording, message, example,
        count, first, last, parked_keys, parked, parked_since
    FROM wordings WHERE count >= {COMMON} OR various NOT IN crowded
    UNION ALL
    SELECT min(rowid), various, consumer, kind, error_type, '(various messages)', '(various messages)', example,
        sum(count), min(first), max(last), sum(parked_keys), sum(parked), min(parked_since)
    FROM wordings WHERE count < {COMMON} AND various IN crowded GROUP BY various
    ORDER BY count DESC, place"""


@dataclass
class Cause:
    """Letters of one consumer whose errors differ only in their numbers and ids, which `wording` shows as `#`."""

    id: str
    consumer: str
    kind: LetterKind
    error_type: str
    wording: str
    # The first line of the error if all the letters have the same one, and otherwise the wording.
    message: str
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
    """A running count of letters by cause. Every letter may have a wording of its own, so the counts go to disk."""

    def __init__(self) -> None:
        self._database = scratch_database(self, _SCHEMA)
        self._recent: dict[tuple[str, str], Cause] = {}
        # A crash can leave two copies of a letter, which share one hold.
        self._holds = IdSet()

    def add(self, consumer: str, letter: Letter, key: KeyState = UNORDERED, *, again: bool = False) -> tuple[str, str]:
        """Counts one letter, and returns its `cause_ids`. With `again`, it counts only what the letter holds."""
        family, line = _family(consumer, letter), _first_line(letter)
        ids = _ids(family, line)
        if not (cause := self._recent.get(ids)):
            if len(self._recent) >= _MOST_IN_MEMORY:
                self._store()
            cause = self._recent[ids] = Cause(ids[0], *family, _wording(line), line, letter.id)
        if cause.message != line:
            cause.message = cause.wording
        cause.add(0 if again else 1, letter.failure.failed_at, letter.failure.failed_at)
        if key.hold_id and self._holds.add(f"{consumer} {key.hold_id}"):
            cause.add_parked(1, key.parked, key.since)
        return ids

    def causes(self) -> list[Cause]:
        """Returns the causes so far, the commonest first."""
        self._store()
        return [Cause(*row[1:]) for row in self._database.execute(_CAUSES)]

    def _store(self) -> None:
        self._database.executemany(_ADD, ((ids[1], *vars(cause).values()) for ids, cause in self._recent.items()))
        self._recent.clear()


def cause_ids(consumer: str, letter: Letter) -> tuple[str, str]:
    """Returns the id of a letter's own wording, and the id of the cause that gathers its error type's rare ones."""
    return _ids(_family(consumer, letter), _first_line(letter))


def _family(consumer: str, letter: Letter) -> tuple[str, LetterKind, str]:
    return consumer, letter.kind, letter.failure.error_type[:_LONGEST]


def _first_line(letter: Letter) -> str:
    return letter.failure.error_message[:_LONGEST].partition("\n")[0]


def _wording(line: str) -> str:
    return _PARTICULAR.sub(lambda match: match[1] or "#", line)


@lru_cache(1024)
def _ids(family: tuple[str, ...], line: str) -> tuple[str, str]:
    return _digest((family, _wording(line))), VARIOUS + _digest(family)


@lru_cache(1024)
def _digest(value: tuple[object, ...]) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=4).hexdigest()
