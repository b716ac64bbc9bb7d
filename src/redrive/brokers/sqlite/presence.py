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
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

NEW_MESSAGES = b"m"
GROUP_CHANGED = b"g"
EVICTED = b"x"


class Neighbours:
    def __init__(self, database: Path) -> None:
        self.database = database
        self.folder = database.with_name(f"{database.name}-redrive")

    def signal(self, name: str, news: bytes) -> bool:
        """Returns false if the consumer is known to be dead."""
        try:
            if stat.S_ISFIFO(os.stat(path := f"{self.folder}/{name}").st_mode):
                pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
                try:
                    os.write(pipe, news)
                finally:
                    os.close(pipe)
        except OSError as error:
            return error.errno not in (errno.ENXIO, errno.ENOENT)
        return True

    def signal_queues(self, queues: Collection[int], news: bytes) -> None:
        prefixes = tuple(f"{queue}-" for queue in queues)
        with suppress(OSError):
            for name in os.listdir(self.folder):
                if name.startswith(prefixes) and not self.signal(name, news):
                    self.remove(name)

    def pulse(self, name: str) -> int | None:
        """A number that keeps changing while the consumer runs, or `None` if it is dead."""
        try:
            return (self.folder / name).stat().st_atime_ns if self.signal(name, b"") else None
        except OSError:
            return 0

    def remove(self, name: str) -> None:
        with suppress(OSError):
            (self.folder / name).unlink()


class Presence:
    """Build it off the event loop, then `listen` on it."""

    def __init__(self, neighbours: Neighbours, queue: int, lease: float) -> None:
        self.name = f"{queue}-{os.getpid()}-{uuid.uuid4().hex[:12]}"
        self._path = neighbours.folder / self.name
        self._closed = threading.Event()
        # Whoever may write to the database may use the folder too.
        mode = stat.S_IMODE(neighbours.database.stat().st_mode)
        with suppress(FileExistsError):
            neighbours.folder.mkdir()
            neighbours.folder.chmod(mode | (mode & 0o444) >> 2 | neighbours.folder.stat().st_mode & stat.S_ISGID)
        # Under its real name, a pipe that is not yet open would be taken for a dead one.
        draft = self._path.with_name(f"new-{self.name}")
        self.pipe: int | None = None
        try:
            os.mkfifo(draft)
        except (AttributeError, OSError):
            draft.touch()
        else:
            self.pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        draft.chmod(mode)
        draft.rename(self._path)
        # A thread, so that a handler that blocks the event loop does not cost the lease.
        threading.Thread(target=self._beat, args=(lease / 5,), name="redrive-sqlite-lease", daemon=True).start()

    def listen(self, hear: Callable[[bytes], None]) -> None:
        if (pipe := self.pipe) is not None:
            asyncio.get_running_loop().add_reader(pipe, self._read, pipe, hear)

    def close(self) -> None:
        self._closed.set()
        if self.pipe is not None:
            asyncio.get_running_loop().remove_reader(self.pipe)
            os.close(self.pipe)
            self.pipe = None
        with suppress(OSError):
            self._path.unlink()

    def _read(self, pipe: int, hear: Callable[[bytes], None]) -> None:
        with suppress(BlockingIOError):
            hear(os.read(pipe, 2**16))

    def _beat(self, interval: float) -> None:
        while not self._closed.wait(interval):
            with suppress(OSError):
                os.utime(self._path)
