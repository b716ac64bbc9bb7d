"""What a kit runs: one virtual loop, a broker, and the members, which it restarts as a supervisor would."""

import asyncio
import random
from collections.abc import Callable
from contextvars import Context
from typing import Any

from redrive.app import App
from redrive.clock import Clock
from redrive.telemetry.events import Event
from redrive.testing.loop import Process, VirtualLoop
from redrive.testing.members import Member
from redrive.testing.memory.server import MemoryServer
from redrive.testing.tries import TryLog

# The epoch time at which every kit starts: 2030-01-01T00:00:00Z.
_EPOCH = 1_893_456_000.0
_RESTART_AFTER = 1.0
_TIME_TO_CLOSE = 3600.0


class World:
    """The virtual loop, the broker and the members of one kit."""

    def __init__(self, partitions: int, seed: int | None, thread_timeout: float) -> None:
        chance = (lambda: 0.0) if seed is None else random.Random(seed).random
        self.clock = Clock(lambda: self.loop.time(), lambda: _EPOCH + self.loop.time(), chance)
        # The server is made before the loop, which would be left open if `partitions` were refused.
        self.server = MemoryServer(partitions=partitions, clock=self.clock)
        self.loop = VirtualLoop(self._busy_threads, thread_timeout)
        self.loop.set_exception_handler(self._callback_failed)
        # This process runs the test's own coroutines.
        self.test = Process(self.loop)
        self._errors: list[BaseException] = []
        self.log = TryLog(lambda: self.now, self._errors.append)
        self.events: list[tuple[float, Event]] = []
        self.members: list[Member] = []
        self.ended: list[Member] = []
        self._restarts: dict[Member, asyncio.TimerHandle] = {}

    @property
    def now(self) -> float:
        """The virtual time in seconds, to the millisecond."""
        return round(self.loop.time(), 3)

    def run(self, done: Callable[[], object], duration: float) -> None:
        """Runs until `done()` or for `duration`. Raises the first error of a member or a callback at once."""
        self.loop.run_until(lambda: self._errors or self.loop.refusal or done(), self.loop.time() + duration)
        if self.loop.refusal:
            raise self.loop.refusal
        if self._errors:
            raise self._errors.pop(0)

    def start_member(self, app: App) -> Member:
        """Starts one more process of the app."""
        name = f"{app.name}-{len(self.members) + len(self.ended) + 1}"
        member = Member(app, name, self.loop, self.server, self.clock, self.log, self._member_ended)
        member.runtime.listeners.append(lambda event: self.events.append((self.now, event)))
        self.members.append(member)
        return member

    def stop(self) -> None:
        """Shuts every member down cleanly."""
        for member in self.members:
            member.stop()
        self.run(self._none_left, _TIME_TO_CLOSE)

    def restart(self) -> None:
        """Shuts every member down cleanly, and starts as many again."""
        apps = [member.app for member in (*self.members, *self._restarts)]
        self.stop()
        for app in apps:
            self.start_member(app)

    def unwind(self) -> None:
        """Ends the tasks of dead members and closes the loop. The collector would otherwise end them at any moment."""
        for member in list(self.members):
            member.kill()
        self._none_left()
        self.loop.set_exception_handler(lambda *_: None)
        for member in self.ended:
            member.silence()
            member.thaw()
        for _ in range(3):
            for task in (tasks := asyncio.all_tasks(self.loop)):
                task.cancel()
            self.loop.run_until(lambda tasks=tasks: all(task.done() for task in tasks), self.loop.time() + 1)  # type: ignore[misc]
        self.loop.close()

    def _busy_threads(self) -> int:
        return self.test.thread_balance + sum(member.busy_threads() for member in self.members)

    def _member_ended(self, member: Member) -> None:
        self.members.remove(member)
        self.ended.append(member)
        if member.ending in ("killed", "stuck"):
            self._restarts[member] = self.loop.call_later(_RESTART_AFTER, self._replace, member, context=Context())
        elif member.error:
            self._errors.append(member.error)

    def _replace(self, member: Member) -> None:
        del self._restarts[member]
        self.start_member(member.app)

    def _none_left(self) -> bool:
        """Cancels pending restarts, and returns whether every member has ended."""
        while self._restarts:
            self._restarts.popitem()[1].cancel()
        return not self.members

    def _callback_failed(self, loop: asyncio.AbstractEventLoop, report: dict[str, Any]) -> None:
        if "handle" in report and "exception" in report:
            self._errors.append(report["exception"])
        else:
            loop.default_exception_handler(report)
