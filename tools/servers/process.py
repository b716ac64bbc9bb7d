"""Child processes: those that run to an end, and those that serve until stopped."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]

LOG_NAME = "server.log"
TIMEOUT = 150  # Seconds. Several servers may be starting on a small, busy machine.


class ServerError(Exception):
    """A server could not be installed, started, stopped or controlled."""


def output_of(command: Command, **options: Any) -> str:
    """Run a command to its end and return what it wrote to stdout."""
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if result.returncode:
        words = " ".join(map(str, command))
        raise ServerError(f"`{words}` ended with status {result.returncode}:\n{result.stdout}{result.stderr}")
    return str(result.stdout)


class Daemon:
    """A process in a session of its own, out of Ctrl-C's reach, that cannot outlive this one.

    It runs in `folder`, a scratch folder that is deleted if we die first.
    """

    def __init__(self, command: Command, folder: Path, **options: Any) -> None:
        self._name = Path(command[0]).name
        self._log = folder / LOG_NAME
        options |= {"cwd": folder, "start_new_session": True}
        with self._log.open("ab") as output:
            self._log_start = output.tell()
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)
        self.pid = self._process.pid
        # The pipe closes however we end, even by SIGKILL, and the watchdog then ends the server and its data.
        self._watchdog = subprocess.Popen(
            ["sh", "-c", f'read -r line; kill -s KILL -- -{self.pid}; sleep 2; rm -rf "$0"', folder],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def running(self) -> bool:
        """Whether the process is still alive."""
        return self._process.poll() is None

    def wait_for_log(self, text: str) -> None:
        """Wait until the process has logged this text. Raises ServerError if it ends or takes too long."""
        deadline = time.monotonic() + TIMEOUT
        while text not in self._output():
            if not self.running:
                raise self._failure(f"ended with status {self._process.returncode} before it was ready")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {TIMEOUT} s")
            time.sleep(0.05)

    def end(self, number: signal.Signals) -> None:
        """Send the signal and wait until the process has gone."""
        self._process.send_signal(number)
        try:
            self._process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            raise self._failure(f"was still running {TIMEOUT} s after {number.name}, and was killed") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            self._watchdog.kill()
            self._watchdog.communicate()

    def _output(self) -> str:
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def _failure(self, what: str) -> ServerError:
        return ServerError(f"{self._name} {what}. Its log ends:\n{self._output()[-20_000:]}")
