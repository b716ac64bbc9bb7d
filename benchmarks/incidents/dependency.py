"""The stub that every handler calls. It answers as its incident says, and keeps the record."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress

from benchmarks.incidents.catalogue import Answer, Fault, Incident


class Dependency:
    """One run's dependency. A call is a message's number in four bytes, and its reply is one `Answer`."""

    def __init__(self, incident: Incident, now: Callable[[], float] = time.monotonic) -> None:
        self.incident, self._now = incident, now
        # When each message first succeeded, in that order.
        self.handled: dict[int, float] = {}
        self.duplicates = self.failed_calls = 0
        self.called, self.all_handled = asyncio.Event(), asyncio.Event()
        self._tries: Counter[int] = Counter()
        self._began: dict[int, float] = {}
        self._mended = math.inf
        self._calls = 0

    def mend(self) -> None:
        """Ends the faults that wait for an operator."""
        self._mended = self._now()

    def answer(self, number: int) -> Answer:
        """Counts a try, and returns what the incident's faults make of it."""
        self._tries[number] += 1
        for fault in self.incident.faults:
            if number in fault.messages and len(self.handled) >= fault.after and self._tries[number] <= fault.tries:
                self._began.setdefault(id(fault), self._now())
                if self._now() < self._end_of(fault):
                    return fault.answer
        return Answer.SUCCEED

    def record(self, number: int, answer: Answer) -> None:
        """Records how a call ended."""
        if answer is not Answer.SUCCEED:
            self.failed_calls += 1
        elif number in self.handled:
            self.duplicates += 1
        else:
            self.handled[number] = self._now()
            if len(self.handled) == self.incident.messages:
                self.all_handled.set()

    def possible_from(self, number: int) -> float:
        """Returns when the last fault that stood in a message's way ended, which is never for a bad message."""
        if self.incident.is_bad(number):
            return math.inf
        handled = self.handled.get(number, math.inf)
        faults = [one for one in self.incident.faults if number in one.messages and one.tries == math.inf]
        return max((self._end_of(one) for one in faults if self._began.get(id(one), math.inf) < handled), default=0)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                number = int.from_bytes(await reader.readexactly(4))
                self.called.set()
                answer = await self._after_latency(number, self.answer(number))
                self.record(number, answer)
                if answer is not Answer.HANG:
                    writer.write(answer.value)

    async def _after_latency(self, number: int, answer: Answer) -> Answer:
        self._calls += 1
        latency = self.incident.latency(number, self._calls)
        await asyncio.sleep(min(latency, self.incident.timeout))
        self._calls -= 1
        return Answer.TIMED_OUT if latency > self.incident.timeout else answer

    def _end_of(self, fault: Fault) -> float:
        return self._mended if fault.is_mended else self._began[id(fault)] + fault.seconds
