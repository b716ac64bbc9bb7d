"""Answers for this process: reports its state and carries out an operator's commands."""

import os
import socket
import time
from functools import cache

from redrive.brokers.port import Lag
from redrive.control.lags import LagMeter
from redrive.control.outboxes import Outboxes
from redrive.control.protocol import Answer, GuardState, Request
from redrive.control.siblings import this_worker
from redrive.engine.controls import Controls
from redrive.engine.engine import Engine
from redrive.guard import live_guards
from redrive.runtime import Runtime

RELEASE_VARIABLE = "REDRIVE_RELEASE"

# A heartbeat must stay small, however many partitions are in trouble.
_MOST_PROBLEMS = 10


class Agent:
    """The part of a process that reports its state and acts on held messages.

    With no `runtime` it is in `phase`: an app that has yet to run, or a service that has only guards to report.
    """

    def __init__(self, app: str, runtime: Runtime | None, phase: str = "running") -> None:
        self.app = app
        self.run = os.urandom(3).hex()
        self.worker = this_worker()
        self._lags = LagMeter(self.measure_lags)
        self._outboxes = Outboxes()
        # What else must come before the process is ready.
        self.awaited: str | None = None
        self._runtime = runtime
        self._phase = phase
        self._began = time.monotonic()

    async def answer(self, request: Request) -> Answer:
        """Answers a health check or a scrape."""
        if request.action == "health":
            return self._about_us()
        lags = await self._lags.read()
        answer = self.report()
        answer.lags = lags
        if request.action == "metrics":
            from redrive.control.metrics import registry_families

            answer.families = registry_families()
        return answer

    async def carry_out(self, request: Request) -> Answer:
        """Carries out an order about held messages or outbox events, and returns this process's answer."""
        answer = self._about_us()
        if request.action in ("outbox_retry", "outbox_discard"):
            await self._outboxes.carry_out(request, answer)
        else:
            for engine in self._engines:
                if request.name in (None, engine.consumer.name):
                    self._move_held(engine.controls, request, answer)
        return self.report(answer)

    def close(self) -> None:
        """Cancels what it is asking of the broker and of databases."""
        self._lags.close()
        self._outboxes.close()

    def not_ready(self) -> list[str]:
        """Returns the reasons why the process is not ready, if there are any."""
        if self._runtime is None and self._phase != "running":
            return [f"The app is {self._phase}"]
        reasons = self._runtime.not_ready() if self._runtime else []
        return reasons or ([self.awaited] if self.awaited else [])

    @property
    def _engines(self) -> list[Engine]:
        return self._runtime.engines if self._runtime else []

    def _about_us(self) -> Answer:
        runtime = self._runtime
        return Answer(
            app=self.app,
            run=self.run,
            host=socket.gethostname(),
            pid=os.getpid(),
            worker=self.worker.number,
            release=os.environ.get(RELEASE_VARIABLE, ""),
            redrive=_redrive_version(),
            phase=runtime.state if runtime else self._phase,
            uptime=time.monotonic() - self._began,
            not_live=runtime.not_live() if runtime else [],
            not_ready=self.not_ready(),
            problems=runtime.problems()[:_MOST_PROBLEMS] if runtime else [],
            broker_reachable=runtime.broker_reachable() if runtime else None,
        )

    def report(self, answer: Answer | None = None) -> Answer:
        """Returns this process's state, which it adds to `answer` if given. It asks nothing of the broker."""
        answer = answer or self._about_us()
        if runtime := self._runtime:
            answer.consumers = [engine.status.snapshot(runtime.tally, self.run) for engine in runtime.engines]
        answer.guards = [
            GuardState(guard.name, guard.state, dict(guard.counts), guard.running, guard.queued)
            for guard in live_guards()
        ]
        self._outboxes.report(answer)
        return answer

    async def measure_lags(self, *, ages: bool = True) -> dict[str, Lag]:
        """Asks the broker for each consumer's lag, unless it is in trouble."""
        runtime, lags = self._runtime, {}
        for engine in runtime.engines if runtime and runtime.broker_reachable() else ():
            assert runtime
            lag = await runtime.broker.transport.lag(engine.consumer.subscription, ages=ages)
            lags[engine.consumer.name] = Lag(await engine.backlog()) if lag.waiting_only else lag
        return lags

    def _move_held(self, controls: Controls, request: Request, answer: Answer) -> None:
        if request.action == "retry_now":
            report = controls.retry_now(request.ids, self.run, request.by)
        else:
            report = controls.dead_letter_now(request.ids or (), self.run, request.by)
        answer.done += report.done
        answer.refused += report.refused
        answer.recognised += report.recognised if request.ids else ()
        answer.consumers_affected += [controls.name] if report.recognised else ()


@cache
def _redrive_version() -> str:
    from importlib.metadata import version  # It is slow to import, and `import redrive` does not need it.

    return version("redrive")
