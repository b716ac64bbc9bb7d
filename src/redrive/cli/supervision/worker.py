"""One process under a supervisor. Its arguments are the target, for `ps` to show, and its end of the socket pair."""

import asyncio
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import msgspec

from redrive.brokers.choose import broker_kind, broker_url
from redrive.cli.exits import TIME_FOR_EXIT_HANDLERS, Exit, Failed, exit_within
from redrive.cli.running.job import Job
from redrive.cli.running.process import Process, longest_drain
from redrive.cli.running.reports import idle_report
from redrive.cli.supervision.protocol import GIVE_UP, Report, WorkerSlot, line
from redrive.errors import ConfigError
from redrive.runtime import Runtime
from redrive.service import Service


class SupervisorLink:
    """A worker's end of the socket pair that it shares with its supervisor."""

    def __init__(self, descriptor: int) -> None:
        self._socket = _adopt(descriptor)
        self.commands = self._socket.makefile("rb")

    def report(self, report: Report) -> None:
        """Sends a report, unless the supervisor has gone."""
        with suppress(OSError):
            self._socket.sendall(line(report))


class Worker(Process):
    """A `Process` that reports to a supervisor, and stops when that says so or dies."""

    def __init__(self, service: Service, job: Job, slot: WorkerSlot, supervisor: SupervisorLink) -> None:
        if service.app and broker_kind(broker_url(service.broker)) == "kafka":
            service = replace(service, options={**service.options, "redrive.worker": f"{slot.run}.{slot.index}"})
        super().__init__(service, job.topology, None if slot.listener is None else _adopt(slot.listener))
        self._supervisor = supervisor
        if self._grace is not None:  # Native code that keeps the GIL would silence the thread below.
            self._time_as_orphan = longest_drain(self._grace) + TIME_FOR_EXIT_HANDLERS
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._await_the_end, args=(loop,), name="redrive-lifeline", daemon=True).start()

    def _await_the_end(self, loop: asyncio.AbstractEventLoop) -> None:
        command = b""
        with suppress(OSError):
            command = self._supervisor.commands.readline()
        if self._grace is not None:  # There may be no supervisor left to end a drain that hangs.
            exit_within(longest_drain(self._grace), Exit.STUCK)
        with suppress(RuntimeError):  # The loop has closed.
            if command == GIVE_UP:
                loop.call_soon_threadsafe(self._give_up, "")
            loop.call_soon_threadsafe(self._end)

    def _started(self) -> None:
        super()._started()
        self._supervisor.report(Report("started"))

    async def _until_idle(self, runtime: Runtime) -> None:
        """Reports each time that the app is idle. It never returns, since the supervisor decides when to stop."""
        while True:
            await runtime.until_idle()
            self._supervisor.report(
                Report("idle", sum(engine.begun for engine in runtime.engines), text=idle_report(runtime))
            )


def _adopt(descriptor: int) -> socket.socket:
    adopted = socket.socket(fileno=descriptor)
    adopted.set_inheritable(False)
    return adopted


async def _serve(service: Service, job: Job, slot: WorkerSlot, supervisor: SupervisorLink) -> None:
    await Worker(service, job, slot, supervisor).serve(until_idle=job.until_idle, max_wait=None)


def main() -> NoReturn:
    """Runs one worker, and exits with its status."""
    supervisor = SupervisorLink(int(sys.argv[2]))
    try:
        job = msgspec.json.decode(supervisor.commands.readline(), type=Job)
        slot = msgspec.json.decode(supervisor.commands.readline(), type=WorkerSlot)
    except (OSError, msgspec.DecodeError):  # The supervisor has died already.
        sys.exit(Exit.OK)
    ending = Report("ended")
    try:
        job.run(_serve(job.load(), job, slot, supervisor))
    except ConfigError as error:
        ending = Report("ended", status=Exit.USAGE, text=str(error))
    except Failed as error:
        ending = Report("ended", status=error.status, text=str(error))
    supervisor.report(ending)
    exit_within(TIME_FOR_EXIT_HANDLERS, ending.status)
    sys.exit(ending.status)


if __name__ == "__main__":
    main()
