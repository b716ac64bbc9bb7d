"""Deliveries on their way from a connection's thread to the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable

import msgspec

from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.spill import Spilled, SpillFiles

_SEGMENT_SIZE = 256 * 2**20


class DeliveryBuffer:
    """The deliveries of one channel that have yet to be fetched: about `memory` bytes in memory, and the rest on disk.

    A prefetch limits the count alone and is fixed, and RabbitMQ drops a client that stops reading.
    """

    def __init__(self, wake: Callable[[], None], memory: int = 8 * 2**20) -> None:
        self._loop = asyncio.get_running_loop()
        self._wake = wake
        self._memory = memory
        self._lock = threading.Lock()
        # Each with the bytes that it holds in memory.
        self._batches: deque[tuple[list[Content] | Spilled | OSError, int]] = deque()
        self._files = SpillFiles(_SEGMENT_SIZE)
        self._in_memory = 0
        self.count = 0

    def put(self, batch: list[Content]) -> None:
        """Adds deliveries. It is called on the connection's thread."""
        entry = (batch, _size(batch)) if self._in_memory < self._memory else (self._spill(batch), 0)
        with self._lock:
            self._batches.append(entry)
            self._in_memory += entry[1]
            was_empty = not self.count
            self.count += len(batch)
        if was_empty:
            self._loop.call_soon_threadsafe(self._wake)

    async def take(self, count: int, size: int) -> list[Content]:
        """Removes the deliveries at hand, up to about `count` and `size` bytes. A failed disk raises `OSError`."""
        taken: list[Content] = []
        while self.count and len(taken) < count and size > 0:
            batch, held = self._batches[0]
            if isinstance(batch, OSError):
                raise batch
            batch, whole = (
                (await asyncio.to_thread(_read, batch), batch.length) if isinstance(batch, Spilled) else (batch, held)
            )
            part = min(len(batch), count - len(taken), max(1, len(batch) * size // max(whole, 1)))
            rest = _size(batch[part:])
            taken += batch[:part]
            size -= whole - rest
            with self._lock:
                self._batches.popleft()
                if part < len(batch):
                    self._batches.appendleft((batch[part:], rest))
                self._in_memory += rest - held
                self.count -= part
                if not self.count:
                    self._files.start_afresh()
        return taken

    def _spill(self, batch: list[Content]) -> Spilled | OSError:
        try:
            return self._files.write(msgspec.msgpack.encode(batch))
        except OSError as error:
            return error.with_traceback(None)


def _read(spilled: Spilled) -> list[Content]:
    return msgspec.msgpack.decode(spilled.read(), type=list[Content])


def _size(batch: list[Content]) -> int:
    return sum([len(header) + len(body) for _, header, body in batch])
