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
from redrive.cli.supervision.protocol import GIVE_UP, Post, Report, line
from redrive.errors import ConfigError
from redrive.runtime import Runtime
from redrive.service import Service


class Lifeline:
    def __init__(self, descriptor: int) -> None:
        self._socket = _adopt(descriptor)
        self.orders = self._socket.makefile("rb")

    def report(self, report: Report) -> None:
        with suppress(OSError):
            self._socket.sendall(line(report))


class Worker(Process):
    def __init__(self, service: Service, job: Job, post: Post, lifeline: Lifeline) -> None:
        if service.app and broker_kind(broker_url(service.broker)) == "kafka":
            service = replace(service, options={**service.options, "redrive.worker": f"{post.run}.{post.index}"})
        super().__init__(service, job.topology, None if post.listener is None else _adopt(post.listener))
        self._lifeline = lifeline
        if self._grace is not None:  # Native code that keeps the GIL would silence the thread below.
            self._time_as_orphan = longest_drain(self._grace) + TIME_FOR_EXIT_HANDLERS
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._await_the_end, args=(loop,), name="redrive-lifeline", daemon=True).start()

    def _await_the_end(self, loop: asyncio.AbstractEventLoop) -> None:
        order = b""
        with suppress(OSError):
            order = self._lifeline.orders.readline()
        if self._grace is not None:  # There may be no supervisor left to end a drain that hangs.
            exit_within(longest_drain(self._grace), Exit.STUCK)
        with suppress(RuntimeError):  # The loop has closed.
            if order == GIVE_UP:
                loop.call_soon_threadsafe(self._give_up, "")
            loop.call_soon_threadsafe(self._end)

    def _started(self) -> None:
        super()._started()
        self._lifeline.report(Report("started"))

    async def _until_idle(self, runtime: Runtime) -> None:
        """Never returns: the supervisor decides."""
        while True:
            await runtime.until_idle()
            self._lifeline.report(Report("idle", sum(engine.begun for engine in runtime.engines)))


def _adopt(descriptor: int) -> socket.socket:
    adopted = socket.socket(fileno=descriptor)
    adopted.set_inheritable(False)
    return adopted


async def _serve(service: Service, job: Job, post: Post, lifeline: Lifeline) -> None:
    await Worker(service, job, post, lifeline).serve(until_idle=job.until_idle, max_wait=None)


def main() -> NoReturn:
    lifeline = Lifeline(int(sys.argv[2]))
    try:
        job = msgspec.json.decode(lifeline.orders.readline(), type=Job)
        post = msgspec.json.decode(lifeline.orders.readline(), type=Post)
    except (OSError, msgspec.DecodeError):  # The supervisor has died already.
        sys.exit(Exit.OK)
    ending = Report("ended")
    try:
        job.run(_serve(job.load(), job, post, lifeline))
    except ConfigError as error:
        ending = Report("ended", status=Exit.USAGE, text=str(error))
    except Failed as error:
        ending = Report("ended", status=error.status, text=str(error))
    lifeline.report(ending)
    exit_within(TIME_FOR_EXIT_HANDLERS, ending.status)
    sys.exit(ending.status)


if __name__ == "__main__":
    main()
