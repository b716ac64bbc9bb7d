"""How processes wake one another and tell who is alive, without the database and its lock.

Each consumer keeps a named pipe open in a folder beside the file. Writing to the pipe wakes it. A pipe with no reader
means that it is dead. It touches the pipe's access time, which writers leave alone, to show that it is not stopped.
Where there are no named pipes it is a plain file, and polling and the lease do the work.
"""

import asyncio
import errno
import os
import stat
import threading
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from redrive.brokers.sql.database import EVICTED
from redrive.clock import Clock

# A longer gap between two looks at the others may mean that we were stopped ourselves, or the machine was.
_LONGEST_GAP = 1.0


class PipeFolder:
    """The folder that holds the pipes of a file's consumers."""

    def __init__(self, database: Path) -> None:
        self.database = database
        self.path = Path(f"{database}-redrive")

    def signal(self, name: str, signal: bytes) -> bool:
        """Writes to a consumer's pipe. Returns false if the consumer is known to be dead."""
        try:
            if stat.S_ISFIFO(os.stat(path := f"{self.path}/{name}").st_mode):
                pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
                try:
                    os.write(pipe, signal)
                finally:
                    os.close(pipe)
        except OSError as error:
            return error.errno not in (errno.ENXIO, errno.ENOENT)
        return True

    def signal_queues(self, queues: Collection[int], signal: bytes) -> None:
        """Signals every consumer of the queues, and removes the pipes of dead ones."""
        prefixes = tuple(f"{queue}-" for queue in queues)
        with suppress(OSError):
            for name in os.listdir(self.path):
                if name.startswith(prefixes) and not self.signal(name, signal):
                    self.remove(name)

    def last_heartbeat(self, name: str) -> int | None:
        """A number that keeps changing while the consumer runs, or `None` if it is dead."""
        try:
            return (self.path / name).stat().st_atime_ns if self.signal(name, b"") else None
        except OSError:
            return 0

    def remove(self, name: str) -> None:
        """Removes a consumer's pipe, if it is still there."""
        with suppress(OSError):
            (self.path / name).unlink()


class PipePresence:
    """One consumer's pipe, as a `Presence`. Build it off the event loop."""

    def __init__(self, folder: PipeFolder, queue: int, lease: float, clock: Clock) -> None:
        self.name = f"{queue}-{os.getpid()}-{uuid.uuid4().hex[:12]}"
        self._folder = folder
        self._now = clock.now
        self._looked_at = clock.now()
        # For each other member, its last heartbeat and for how long we have watched that stand still.
        self._silences: dict[str, tuple[int | None, float]] = {}
        self._closed = threading.Event()
        # Whoever may write to the database may use the folder too.
        mode = stat.S_IMODE(folder.database.stat().st_mode)
        with suppress(FileExistsError):
            folder.path.mkdir()
            folder.path.chmod(mode | (mode & 0o444) >> 2 | folder.path.stat().st_mode & stat.S_ISGID)
        # Under its real name, a pipe that is not yet open would be taken for a dead one.
        draft = folder.path / f"new-{self.name}"
        self._pipe: int | None = None
        try:
            os.mkfifo(draft)
        except (AttributeError, OSError):
            draft.touch()
        else:
            self._pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        self.receives_signals = self._pipe is not None
        draft.chmod(mode)
        draft.rename(folder.path / self.name)
        threading.Thread(target=self._beat, args=(lease / 5,), name="redrive-sqlite-lease", daemon=True).start()

    def listen(self, on_signal: Callable[[bytes], None]) -> None:
        """Passes what is written to the named pipe to `on_signal`. A plain file receives no signals."""
        if (pipe := self._pipe) is not None:
            asyncio.get_running_loop().add_reader(pipe, self._read, pipe, on_signal)

    async def expel_dead(self, leases: Mapping[str, float]) -> Sequence[str]:
        """Evicts and returns the dead. The watcher times their silence, so a clock that jumps evicts nobody."""
        now = self._now()
        watched, self._looked_at = min(now - self._looked_at, _LONGEST_GAP), now
        before, self._silences = self._silences, {}
        dead = []
        for name, lease in leases.items():
            heartbeat = self._folder.last_heartbeat(name)
            previous, silence = before.get(name, (None, 0.0))
            silence = silence + watched if heartbeat == previous else 0.0
            self._silences[name] = (heartbeat, silence)
            if heartbeat is None or silence >= lease:
                self._folder.signal(name, EVICTED)
                self._folder.remove(name)
                dead.append(name)
        return dead

    async def close(self) -> None:
        """Stops the heartbeat, and removes the pipe or file."""
        self._closed.set()
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
        self._folder.remove(self.name)

    def _read(self, pipe: int, on_signal: Callable[[bytes], None]) -> None:
        with suppress(BlockingIOError):
            on_signal(os.read(pipe, 2**16))

    def _beat(self, interval: float) -> None:
        while not self._closed.wait(interval):
            with suppress(OSError):
                os.utime(self._folder.path / self.name)
