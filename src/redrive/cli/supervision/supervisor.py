"""`run --workers`: keeps the workers running, and decides when the whole run is over."""

import asyncio
import os
import secrets
import signal
import socket
import sys
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import msgspec

from redrive.cli.exits import Exit, Failed
from redrive.cli.running.job import Job
from redrive.cli.running.process import longest_drain
from redrive.cli.running.reports import not_idle
from redrive.cli.signals import on_stop_signals
from redrive.cli.supervision.protocol import GIVE_UP, Report, WorkerSlot, line
from redrive.control.siblings import WORKER_VARIABLE
from redrive.policy.backoff import Backoff
from redrive.telemetry.logs import logger
from redrive.values import spell_duration

# Gentle, since finding a message that kills its process takes five restarts.
_RESTART = Backoff(0.1, factor=1.5, max=5)
# A worker that lasted this long starts its backoff again.
_STEADY = 10.0
_LONGEST_REPORT = 2**24


@dataclass(eq=False)
class _Worker:
    process: asyncio.subprocess.Process
    commands: asyncio.StreamWriter
    tries: int = -1
    # Idle reports since any worker last did anything. The first may have been under way by then.
    idle_reports: int = 0


class Supervisor:
    """The parent process of `run --workers`."""

    def __init__(self, job: Job, count: int, grace: float | None, listener: socket.socket | None) -> None:
        self._job = job
        self._count = count
        self._grace = grace
        self._listener = listener.fileno() if listener else None
        self._run = secrets.token_hex(8)
        # The folder in which workers that share an HTTP address ask each other for their health and metrics.
        self._sockets = ""
        self._workers: dict[int, _Worker] = {}
        self._stop = asyncio.Event()
        self._ever_started = False
        self._failure: Failed | None = None
        self._held: list[str] = []

    async def serve(self) -> None:
        """Starts the workers, restarts any that dies, and returns when the run is over."""
        loop = asyncio.get_running_loop()
        if self._job.max_wait is not None:
            loop.call_later(self._job.max_wait, self._give_up, self._job.max_wait)
        shares_http = self._listener is not None and self._count > 1
        with (
            TemporaryDirectory(prefix="redrive-") if shares_http else nullcontext("") as self._sockets,
            on_stop_signals(lambda: loop.call_soon_threadsafe(self._signalled), self._exit_at_once),
        ):
            await asyncio.gather(*map(self._keep_running, range(self._count)))
        if self._failure:
            raise Failed("\n".join([str(self._failure), *sorted(self._held)]), self._failure.status)
        logger.info("All workers have stopped")

    async def _keep_running(self, index: int) -> None:
        loop, failures = asyncio.get_running_loop(), 0
        while not self._stop.is_set():
            began = loop.time()
            try:
                ending = await self._run_once(index)
            except OSError as error:
                ending = Report("ended", status=Exit.FAILED, text=f"Worker {index} could not start: {error.strerror}.")
            if self._stop.is_set() or self._ends_the_run(ending):
                return self._record_ending(index, ending)
            failures = 1 if loop.time() - began > _STEADY else failures + 1
            wait = _RESTART.delay(failures)
            cause = ending.text.rstrip(".") or "It was told to stop"
            logger.warning("Restarting worker %d in %s. %s.", index, spell_duration(wait), cause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), wait)
        return None

    def _ends_the_run(self, ending: Report) -> bool:
        """Returns whether a worker's end stops them all. Start-up that has worked before is tried again."""
        if ending.state != "ended":
            return False
        return ending.status in (Exit.USAGE, Exit.STOPPED) or (ending.status == Exit.FAILED and not self._ever_started)

    def _record_ending(self, index: int, ending: Report) -> None:
        if ending.status == Exit.NOT_IDLE:
            self._held.append(f"Worker {index}:{ending.text}")
        elif ending.status != Exit.OK:
            text = ending.text if ending.state == "ended" else f"Worker {index} did not drain. {ending.text}"
            self._failure = self._failure or Failed(text, ending.status)
        self._end()

    async def _run_once(self, index: int) -> Report:
        """Returns the worker's `ended` report or, if it made none, one that says how it died."""
        ours, theirs = socket.socketpair()
        reports, commands = await asyncio.open_connection(sock=ours, limit=_LONGEST_REPORT)
        try:
            with theirs:
                process = await self._spawn(index, theirs.fileno())
            worker = self._workers[index] = _Worker(process, commands)
            logger.info("Worker %d is process %d", index, process.pid)
            commands.write(line(self._job) + line(WorkerSlot(self._run, index, self._listener)))
            if self._stop.is_set():
                commands.write_eof()
            listening = asyncio.create_task(self._listen(worker, reports))
            code = await process.wait()
            del self._workers[index]
            # A process that the worker forked may still hold the other end.
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RD)
            return await listening or _death(code)
        finally:
            commands.close()

    async def _spawn(self, index: int, line_to_us: int) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "redrive.cli.supervision.worker", self._job.target, str(line_to_us)),
            env=os.environ | {WORKER_VARIABLE: f"{index}:{self._count}:{self._sockets}"},
            pass_fds=[line_to_us] if self._listener is None else [line_to_us, self._listener],
        )

    async def _listen(self, worker: _Worker, reports: asyncio.StreamReader) -> Report | None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                report = msgspec.json.decode(await reports.readuntil(), type=Report)
                if report.state == "ended":
                    return report
                self._ever_started = True
                if report.state == "idle":
                    self._idle(worker, report)
        return None

    def _idle(self, worker: _Worker, report: Report) -> None:
        """Ends the run once all workers are idle at the same time, since one cannot see what another holds."""
        workers = self._workers.values()
        if report.tries != worker.tries:
            worker.tries = report.tries
            for other in workers:
                other.idle_reports = 0
        worker.idle_reports += 1
        if sum(other.idle_reports >= 2 for other in workers) == self._count:
            if report.text and not self._stop.is_set():
                logger.warning("%s", report.text)
            self._end()

    def _signalled(self) -> None:
        logger.info("Stopping once the workers have drained. Signal again to exit at once.")
        self._end()

    def _give_up(self, waited: float) -> None:
        if not self._stop.is_set():
            self._failure = Failed(not_idle(waited), Exit.NOT_IDLE)
            self._end(GIVE_UP)

    def _end(self, last_command: bytes = b"") -> None:
        if self._stop.is_set():
            return
        self._stop.set()
        for worker in self._workers.values():
            if not worker.commands.is_closing():
                with suppress(OSError):
                    worker.commands.write(last_command)
                    worker.commands.write_eof()
        if self._grace is not None:
            asyncio.get_running_loop().call_later(longest_drain(self._grace), self._kill_all)

    def _kill_all(self) -> None:
        for worker in list(self._workers.values()):
            with suppress(ProcessLookupError):
                worker.process.kill()

    def _exit_at_once(self, number: int) -> None:
        self._kill_all()
        os._exit(128 + number)


def _death(code: int) -> Report:
    if code == Exit.STUCK:
        return Report("died", status=Exit.STUCK, text="It was stuck.")
    how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    # These reach a worker unhandled only before it has loaded the app, or after it has drained.
    harmless = code in (0, -signal.SIGINT, -signal.SIGTERM)
    return Report("died", status=Exit.OK if harmless else Exit.FAILED, text=f"It {how}.")
