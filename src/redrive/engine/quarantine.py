"""Keeps a whole app still while one suspect runs, so that a crash can be charged to that message and to no other."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from redrive.brokers.records import Delivery
from redrive.brokers.shared.suspicion import has_ended_a_process


class Member(Protocol):
    """One consumer of the app, as the quarantine sees it."""

    @property
    def in_flight(self) -> int:
        """How many of its tries are running."""

    def halt_for_isolation(self, halted: bool) -> None:
        """Keeps it from starting a message, or lets it go on."""


class Quarantine:
    """The halt that all of an app's consumers share, since any of their handlers could be what kills the process."""

    def __init__(self) -> None:
        self._members: list[Member] = []
        self._halted = False
        self._killer_found = False
        self._starting = 0

    def add(self, member: Member) -> None:
        """Includes a consumer. One that starts while a suspect runs alone is halted too."""
        self._members.append(member)
        if self._halted:
            member.halt_for_isolation(True)

    def remove(self, member: Member) -> None:
        """Leaves out a consumer that has ended."""
        self._members.remove(member)

    def halt_all(self, halted: bool) -> None:
        """Keeps every consumer from starting a message, or lets them go on."""
        self._halted = halted
        for member in self._members:
            member.halt_for_isolation(halted)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Counts a suspect as running while its mark is being stored, since no halt can stop it any more."""
        self._starting += 1
        try:
            yield
        finally:
            self._starting -= 1

    def any_running(self) -> bool:
        """Whether any consumer has a try in progress."""
        return self._starting > 0 or any(member.in_flight for member in self._members)

    def killer_found(self) -> None:
        """A message has been dead-lettered for its crashes."""
        self._killer_found = True

    def is_cleared(self, suspect: Delivery) -> bool:
        """A killer explains the crashes that its neighbours were suspected of. Another crash brings suspicion back."""
        return self._killer_found and not has_ended_a_process(suspect.tries)
