"""Chooses among dead letters."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from redrive.brokers.records import Letter, LetterKind, RawLetter
from redrive.brokers.shared.dead_letters import DeadLetterBox
from redrive.deadletters.causes import has_cause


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
    # Part of the error's type or message, in any letter case.
    error: str | None = None
    key: bytes | None = None
    # Part of the id, key, body, a header or the error, in any ASCII letter case.
    search: str | None = None
    # Epoch times of the failure. A letter that does not give one meets neither.
    since: float | None = None
    until: float | None = None
    # Pairs of a consumer's name and an id. Letters of two consumers can have the same id.
    letters: frozenset[tuple[str, str]] | None = None

    @classmethod
    def exactly(cls, letters: Collection[tuple[str, str]]) -> Self:
        """The filter for these pairs of a consumer's name and an id, and for nothing else."""
        consumers = {consumer for consumer, _ in letters}
        consumer = consumers.pop() if len(consumers) == 1 else None
        return cls(ids=[id for _, id in letters], consumer=consumer, letters=frozenset(letters))

    def choose(self, consumer: str, box: DeadLetterBox, batch: Sequence[RawLetter]) -> Sequence[RawLetter]:
        """Returns the letters of a batch that meet the conditions."""
        if self.ids is not None:
            batch = [raw for raw in batch if raw.id in self._ids]
        if self.letters is not None:
            batch = [raw for raw in batch if (consumer, raw.id) in self.letters]
        if replace(self, ids=None, consumer=None, letters=None) == Filter():
            return batch
        return [raw for raw in batch if self._admits(consumer, box.read(raw))]

    @cached_property
    def _ids(self) -> frozenset[str]:
        return frozenset(self.ids or ())

    def _admits(self, consumer: str, letter: Letter) -> bool:
        failure = letter.failure
        error, at = f"{failure.error_type}: {failure.error_message}", failure.failed_at
        return (
            self.kind in (None, letter.kind)
            and self.key in (None, letter.key)
            and (self.since is None or (at is not None and at >= self.since))
            and (self.until is None or (at is not None and at <= self.until))
            and (self.error is None or self.error.casefold() in error.casefold())
            and (self.cause is None or has_cause(consumer, letter, self.cause.lower()))
            and (self.search is None or _mentions(letter, error, self.search))
        )


EVERYTHING = Filter()


def _mentions(letter: Letter, error: str, text: str) -> bool:
    names = " ".join([letter.id, error, *(name for name, _ in letter.headers)]).encode(errors="replace")
    sought = text.encode(errors="surrogateescape").lower()
    parts = (names, letter.key, letter.body, *(value for _, value in letter.headers))
    return any(sought in part.lower() for part in parts if part)
