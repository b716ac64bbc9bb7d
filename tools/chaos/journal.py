"""Every success of every worker, in the order in which they happened. A pipe outlasts kills and a full disk."""

import asyncio
import os
import struct
from contextlib import suppress
from pathlib import Path

ENTRY = struct.Struct("II")
PIPE_VARIABLE = "CHAOS_JOURNAL"


class Journal:
    """The reading end of the named pipe to which the workers write their successes."""

    def __init__(self, path: Path) -> None:
        os.mkfifo(path)
        self.path = path
        # The process and the message.
        self.successes: list[tuple[int, int]] = []
        self.handled: set[int] = set()
        self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._reading = asyncio.create_task(self._read_for_ever())

    def catch_up(self) -> int:
        """Returns how many successes there have been."""
        with suppress(BlockingIOError):
            while True:
                entries = list(ENTRY.iter_unpack(os.read(self._pipe, 2**16)))
                self.successes += entries
                self.handled.update(number for _, number in entries)
        return len(self.successes)

    def close(self) -> None:
        """Stops reading, and closes the pipe."""
        self._reading.cancel()
        os.close(self._pipe)

    async def _read_for_ever(self) -> None:
        while True:
            self.catch_up()
            await asyncio.sleep(0.02)
