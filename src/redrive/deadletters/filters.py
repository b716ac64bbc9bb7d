"""Chooses among dead letters."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple, Self

from redrive.brokers.records import Letter, LetterKind, RawLetter
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.brokers.shared.scratch import IdSet
from redrive.deadletters.causes import cause_ids
from redrive.deadletters.search import fold, mentions


class Found(NamedTuple):
    """A dead letter, with the name of its consumer."""

    consumer: str
    letter: Letter


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A choice among dead letters. A letter must meet every condition that is given."""

    ids: Collection[str] | None = None
    # A consumer's name, or its source's.
    consumer: str | None = None
    kind: LetterKind | None = None
    # The id of a `Cause`.
    cause: str | None = None
    # The causes that "(various messages)" leaves out. `DeadLetters` works them out if they are not given.
    except_causes: frozenset[str] | None = None
    # Part of the error's type or message, in any letter case.
    error: str | None = None
    key: bytes | None = None
    # Part of the id, key, body, a header or the error, in any letter case.
    search: str | None = None
    # Epoch times of the failure. A letter that does not give one meets neither.
    since: float | None = None
    until: float | None = None
    # Ids by their consumer's name. Letters of two consumers can have the same id.
    letters: Mapping[str, Set[str]] | None = None
    # How the letters were chosen, for the audit trail, where the conditions no longer say.
    label: str = field(default="", compare=False)

    @classmethod
    def exactly(cls, letters: Iterable[tuple[str, str]], label: str = "") -> Self:
        """The filter for these pairs of a consumer's name and an id, and for nothing else."""
        ids: defaultdict[str, IdSet] = defaultdict(IdSet)
        for consumer, id in letters:
            ids[consumer].add(id)
        return cls(letters=dict(ids), label=label)

    @property
    def size(self) -> int | None:
        """How many letters are named, or `None` if the choice is by conditions alone."""
        if self.letters is not None:
            return sum(map(len, self.letters.values()))
        return None if self.ids is None else len(self.ids)

    def describe(self) -> str:
        """Returns the choice in words, for the audit trail."""
        conditions = {
            "cause": self.cause,
            "key": None if self.key is None else self.key.decode(errors="backslashreplace"),
            "search": self.search,
            "error": self.error,
            "kind": self.kind,
            "since": _moment(self.since),
            "until": _moment(self.until),
        }
        words = ", ".join(f"{name} {value}" for name, value in conditions.items() if value is not None)
        return self.label or words or ("all" if self.size is None else "by id")

    def ids_of(self, consumer: str) -> Set[str] | None:
        """Returns the ids among which a consumer's chosen letters are, or `None` if they could have any."""
        return self._ids if self.letters is None else self.letters.get(consumer, frozenset())

    def choose(self, consumer: str, box: DeadLetterBox, batch: Sequence[RawLetter]) -> Sequence[RawLetter]:
        """Returns the letters of a batch that meet the conditions."""
        for ids in (self._ids, None if self.letters is None else self.ids_of(consumer)):
            if ids is not None:
                batch = [raw for raw in batch if raw.id in ids]
        if replace(self, ids=None, consumer=None, letters=None) == Filter():
            return batch
        return [raw for raw in batch if self.admits(consumer, box.read(raw))]

    def admits(self, consumer: str, letter: Letter) -> bool:
        """Returns whether a letter meets the conditions on its contents, which are all but its id and consumer."""
        failure = letter.failure
        error, at = f"{failure.error_type}: {failure.error_message}", failure.failed_at
        return (
            self.kind in (None, letter.kind)
            and (self.key is None or self.key == letter.key)
            and (self.since is None or (at is not None and at >= self.since))
            and (self.until is None or (at is not None and at <= self.until))
            and (self.error is None or fold(self.error) in fold(error))
            and (self.cause is None or self._is_cause(self.cause.lower(), *cause_ids(consumer, letter)))
            and (self.search is None or mentions(letter, error, fold(self.search)))
        )

    @cached_property
    def _ids(self) -> Set[str] | None:
        return None if self.ids is None else frozenset(self.ids)

    def _is_cause(self, cause: str, own: str, various: str) -> bool:
        return cause == own or (cause == various and own not in (self.except_causes or ()))


EVERYTHING = Filter()


def _moment(epoch: float | None) -> str | None:
    if epoch is None:
        return None
    # An age such as 999999d reaches back beyond the calendar.
    return f"{datetime.fromtimestamp(min(max(epoch, 0), 2**37), UTC):%Y-%m-%dT%H:%M:%SZ}"
