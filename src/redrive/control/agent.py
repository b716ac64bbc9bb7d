"""Answers for this process: reports its state and carries out an operator's commands."""

import os
import socket
import sys
import time
from typing import Any

import msgspec

from redrive.brokers.port import Lag
from redrive.control.discovery import this_worker
from redrive.control.lags import LagMeter
from redrive.control.protocol import VERSION, Answer, GuardState, OutboxState, Request, StuckEvent
from redrive.engine.controls import Controls
from redrive.engine.engine import Engine
from redrive.errors import Unavailable
from redrive.guard import live_guards
from redrive.runtime import Runtime
from redrive.telemetry.logs import logger, printable
from redrive.telemetry.redact import scrub

_EVENTS_SHOWN = 50
_WORDS = 200


class Agent:
    """The part of a process that answers control requests.

    With no `runtime` it is in `phase`: an app that has yet to run, or a service that has only guards to report.
    """

    def __init__(self, app: str, runtime: Runtime | None, phase: str = "running") -> None:
        self.app = app
        self.run = os.urandom(3).hex()
        self.worker = this_worker()
        self.lags = LagMeter(self._measure)
        # What else must come before the process is ready.
        self.awaited: str | None = None
        self._runtime = runtime
        self._phase = phase
        self._began = time.monotonic()

    async def answer(self, request: Request) -> Answer:
        """Carries out a request, and returns this process's answer."""
        lags = await self.lags.read() if request.action in ("state", "metrics") else {}
        answer = self._about_us()
        if request.version > VERSION:
            answer.refused = [f"Process {answer.pid} runs an older redrive than this command. Use the same version."]
            return answer
        match request.action:
            case "state" | "metrics":
                self._report(answer, lags, with_registry=request.action == "metrics")
            case "pause" | "resume" | "retry_now" | "dead_letter_now":
                for engine in self._engines:
                    if request.name in (None, engine.consumer.name):
                        self._command(engine.controls, request, answer)
            case "outbox_events" | "outbox_retry" | "outbox_discard":
                for outbox in _outboxes():
                    try:
                        if request.name in (None, outbox.name):
                            await _answer_for_outbox(outbox, request, answer)
                    except Unavailable as error:
                        answer.refused.append(f"The database of {outbox.name} does not answer: {scrub(str(error))}")
        return answer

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
            phase=runtime.state if runtime else self._phase,
            uptime=time.monotonic() - self._began,
            not_live=runtime.not_live() if runtime else [],
            not_ready=self.not_ready(),
            broker_reachable=runtime.broker_reachable() if runtime else None,
        )

    def _report(self, answer: Answer, lags: dict[str, Lag], *, with_registry: bool) -> None:
        if runtime := self._runtime:
            answer.consumers = [engine.status.snapshot(runtime.tally, self.run) for engine in runtime.engines]
        answer.lags = lags
        answer.guards = [
            GuardState(guard.name, guard.state, dict(guard.counts), guard.running, guard.queued)
            for guard in live_guards()
        ]
        answer.outboxes = [msgspec.convert(box.latest, OutboxState, from_attributes=True) for box in _outboxes()]
        if with_registry:
            from redrive.control.metrics import registry_families

            answer.families = registry_families()

    async def _measure(self) -> dict[str, Lag]:
        runtime, lags = self._runtime, {}
        for engine in runtime.engines if runtime and runtime.broker_reachable() else ():
            assert runtime
            lag = await runtime.broker.lag(engine.consumer.subscription)
            lags[engine.consumer.name] = Lag(await engine.backlog()) if lag.waiting_only else lag
        return lags

    def _command(self, controls: Controls, request: Request, answer: Answer) -> None:
        name, by = controls.name, request.by[:_WORDS]
        if request.action == "pause":
            changed = controls.pause(by, request.reason[:_WORDS])
            answer.done.append(f"{name} is paused" if changed else f"{name} was paused already")
        elif request.action == "resume":
            answer.done.append(f"{name} is resumed" if controls.resume(by) else f"{name} was not paused by an operator")
        else:
            if request.action == "retry_now":
                report = controls.retry_now(request.ids, self.run, by)
            else:
                report = controls.dead_letter_now(request.ids or (), self.run, by)
            answer.done += report.done
            answer.refused += report.refused
            answer.recognised += report.recognised if request.ids else ()


def _outboxes() -> list[Any]:
    """Outboxes are built on the app, so they cannot be imported from here. A process that has not done so has none."""
    module = sys.modules.get("redrive.outbox")
    return module.live_outboxes() if module else []


async def _answer_for_outbox(outbox: Any, request: Request, answer: Answer) -> None:
    stuck = await outbox.events("set_aside", "deferred", limit=_EVENTS_SHOWN)
    if request.action == "outbox_events":
        answer.events += [
            StuckEvent(outbox.name, event.id, event.state, event.destination, event.created, event.tries, event.error)
            for event in stuck
        ]
        return
    act, fate = (outbox.retry, "tried again") if request.action == "outbox_retry" else (outbox.discard, "discarded")
    for id in request.ids or ():
        if any((event.id, event.created) == (id, request.created) for event in stuck) and await act(id):
            answer.recognised.append(id)
            answer.done.append(f"Event {id} of {outbox.name} will be {fate}")
            logger.warning("%s", printable(f"{answer.done[-1]}, as {request.by[:_WORDS]} asked"))
