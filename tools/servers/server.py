"""What all servers share: a scratch folder, ports of their own, and a life cycle."""

import random
import signal
import socket
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar, Self

from tools.servers.process import LOG_NAME, Daemon, ServerError

HOST = "127.0.0.1"
# Below the range that outgoing connections use, so that none can take a stopped server's port.
PORTS = range(20000, 32000)


def in_parallel(calls: Iterable[Callable[[], object]]) -> None:
    """Make all the calls, wait for every one, then raise the first error."""
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(call) for call in calls]
    for future in futures:
        future.result()


class Server(ABC):
    """A server for tests. Entering it installs and starts it; leaving ends it and deletes its data."""

    url: str
    folder: Path

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        with self._cleanup:
            self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="redrive-server-")))
            self._prepare()
            self._cleanup.callback(self.kill)
            self.start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @abstractmethod
    def start(self) -> None:
        """Start on the same ports and data as before, and wait until clients are served. Does nothing if running."""

    @abstractmethod
    def stop(self) -> None:
        """Shut down cleanly, and wait for the end. Does nothing if not running."""

    @abstractmethod
    def kill(self) -> None:
        """End at once, as in a crash. Does nothing if not running."""

    @abstractmethod
    def _prepare(self) -> None:
        """Install the programs, claim ports, set `url` and fill `folder`."""

    def variables(self, name: str) -> dict[str, str]:
        """Returns the environment variables through which a command finds the server of this name."""
        return {f"{name.upper()}_URL": self.url}

    def claim_port(self) -> int:
        """Find a free TCP port. Holding the UDP port of that number keeps other test runs off it until we leave."""
        for port in random.SystemRandom().sample(PORTS, 200):
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind((HOST, port))
                with socket.socket() as listener:
                    listener.bind((HOST, port))
            except OSError:
                claim.close()
            else:
                self._cleanup.enter_context(claim)
                return port
        raise ServerError(f"found no free port from {PORTS[0]} to {PORTS[-1]}")


class ProcessServer(Server):
    """A server that is one process, listens on `port` and writes to `log`."""

    port: int

    _ready_text: ClassVar[str]
    _stop_signal: ClassVar[signal.Signals] = signal.SIGTERM
    _kill_signal: ClassVar[signal.Signals] = signal.SIGKILL
    _daemon: Daemon | None = None

    @property
    def log(self) -> Path:
        """The file that holds the process's output."""
        return self.folder / LOG_NAME

    @property
    def pid(self) -> int | None:
        """The process's id, or `None` if it is not running."""
        return self._daemon.pid if self._daemon and self._daemon.running else None

    def start(self) -> None:
        """Launch the process unless it is running, and wait until its log says that it is ready."""
        if self.pid is None:
            self.kill()  # This cleans up after a process that died by itself.
            self._daemon = self._launch()
            self._daemon.wait_for_log(self._ready_text)

    def stop(self) -> None:
        """Shut the process down cleanly."""
        self._end(self._stop_signal)

    def kill(self) -> None:
        """End the process at once, as in a crash."""
        self._end(self._kill_signal)

    def _end(self, number: signal.Signals) -> None:
        daemon, self._daemon = self._daemon, None
        if daemon:
            daemon.end(number)

    @abstractmethod
    def _launch(self) -> Daemon: ...
