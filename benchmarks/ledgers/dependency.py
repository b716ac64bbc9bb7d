"""The scenarios. Every handler calls this server, which decides each try's fate and keeps the record."""

import asyncio
import time
from collections import Counter
from contextlib import closing, suppress

from tools.chaos.messages import always_fails, fails_once

MESSAGES = 2000
OUTAGE_SECONDS = 10
_OUTAGE_AFTER = 200
_KILLER = 300
_SUCCEED, _FAIL, _DOWN, _KILL = b"S", b"F", b"D", b"K"


class Dependency:
    title: str

    def __init__(self) -> None:
        self.successes: list[int] = []
        self.tries: Counter[int] = Counter()
        self.called = asyncio.Event()

    def is_bad(self, number: int) -> bool:
        return False

    def answer(self, number: int) -> bytes:
        raise NotImplementedError

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                number = int.from_bytes(await reader.readexactly(4))
                self.called.set()
                self.tries[number] += 1
                answer = self.answer(number)
                if answer == _SUCCEED:
                    self.successes.append(number)
                writer.write(answer)


class Failures(Dependency):
    title = "2 messages always fail, and 20 fail once"

    def is_bad(self, number: int) -> bool:
        return always_fails(number)

    def answer(self, number: int) -> bytes:
        return _FAIL if always_fails(number) or (fails_once(number) and self.tries[number] == 1) else _SUCCEED


class Outage(Dependency):
    title = f"After {_OUTAGE_AFTER} messages, every call is a connection error for {OUTAGE_SECONDS} s"
    _ends: float | None = None

    def answer(self, number: int) -> bytes:
        if len(self.successes) < _OUTAGE_AFTER:
            return _SUCCEED
        self._ends = self._ends or time.monotonic() + OUTAGE_SECONDS
        return _DOWN if time.monotonic() < self._ends else _SUCCEED


class Killer(Dependency):
    title = "1 message always kills the process"

    def is_bad(self, number: int) -> bool:
        return number == _KILLER

    def answer(self, number: int) -> bytes:
        return _KILL if self.is_bad(number) else _SUCCEED


SCENARIOS = {"failures": Failures, "outage": Outage, "killer": Killer}
