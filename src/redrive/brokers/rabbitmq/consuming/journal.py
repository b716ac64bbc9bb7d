"""What a group must know after a restart and a queue cannot hold: crash marks, and its position in a stream.

It is a small stream, since every process can read one without taking anything from the others.
"""

import asyncio
import secrets
from contextlib import aclosing, suppress
from itertools import islice

import msgspec
from msgspec import Struct

from redrive.brokers.rabbitmq.formats.envelope import STREAM_OFFSET
from redrive.brokers.rabbitmq.publishing.publisher import Publisher
from redrive.brokers.rabbitmq.wire.frames import Content
from redrive.brokers.rabbitmq.wire.link import Link, pauses, stop
from redrive.brokers.rabbitmq.wire.properties import field_value, read_table
from redrive.brokers.rabbitmq.wire.streams import follow_stream
from redrive.brokers.records import Record
from redrive.errors import PublishError
from redrive.rabbitmq import Queue
from redrive.telemetry.health import Health
from redrive.values import refuse_newer

_VERSION = 1
_MOST_MARKS = 200_000
_PAGE = 1000
_LOOK_INTERVAL = 0.2


class Mark(Struct, frozen=True, array_like=True, gc=False):
    # The unclean ends at which the message was unfinished.
    strikes: int = 0
    crashes: int = 0
    # The process that has it, or 0 if that process gave it back in good order.
    holder: int = 0


class Position(Struct, frozen=True, array_like=True):
    # The offset after the highest one seen, if any was, and the lower ones that are not settled.
    next: int | None
    unfinished: list[int]
    # The epoch time at which the group first read the stream.
    since: int
    clean: bool


class _Entry(Struct, array_like=True):
    version: int
    writer: int = 0
    number: int = 0
    # By the message's fingerprint.
    marks: dict[bytes, Mark] = {}
    position: Position | None = None


class _Versioned(Struct, array_like=True):
    version: int


class Journal:
    """With no `name`, it lasts only as long as the process."""

    def __init__(self, name: str | None, link: Link, publisher: Publisher, health: Health) -> None:
        self.me = secrets.randbits(31) + 1
        self.marks: dict[bytes, Mark] = {}
        self.position: Position | None = None
        self._queue = Queue(name) if name else None
        self._link = link
        self._publisher = publisher
        self._health = health
        self._unwritten: dict[bytes, Mark] = {}
        self._own_position = False
        # Changes are numbered, and an entry bears the number of its last.
        self._changed = self._written = 0
        self._progress = asyncio.Event()
        self._read_to = 0
        self._reading = asyncio.Lock()
        self._writer: asyncio.Task[None] | None = None

    @property
    def writable(self) -> bool:
        return self._publisher.able

    def mark(self, fingerprint: bytes, mark: Mark, *, durably: bool = True) -> None:
        self.marks.pop(fingerprint, None)
        self.marks[fingerprint] = mark
        if durably:
            self._unwritten[fingerprint] = mark
            self._change()

    def move_to(self, position: Position) -> None:
        self.position, self._own_position = position, True
        self._change()

    def disown_position(self) -> None:
        self._own_position = False

    async def flush(self) -> None:
        goal = self._changed
        while self._written < goal:
            self._progress.clear()
            await self._progress.wait()

    async def flush_while_writable(self) -> None:
        """Gives up at an alarm or a lost connection. The changes are still written afterwards."""
        goal = self._changed
        while self._written < goal and self.writable:
            self._progress.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_INTERVAL):
                    await self._progress.wait()

    async def catch_up(self) -> None:
        """Reads all that others wrote before now, which is all that precedes an entry of our own."""
        if self._queue is None:
            return
        async with self._reading:
            goal = self._change()
            await self.flush()
            entries = follow_stream(await self._link.connected(), self._queue.name, self._read_to, prefetch=_PAGE)
            async with aclosing(entries):
                async for batch in entries:
                    if any(self._read(content) >= goal for content in batch):
                        break
        for oldest in list(islice(self.marks, max(0, len(self.marks) - _MOST_MARKS))):
            del self.marks[oldest]

    def read_again(self) -> None:
        """After a failure to catch up, since a journal that was made anew has lower offsets."""
        self._read_to = 0

    async def close(self) -> None:
        await stop(self._writer)

    def _read(self, content: Content) -> int:
        """Returns the entry's number if it is ours, or else 0."""
        self._read_to = field_value(read_table(content[1])[0][STREAM_OFFSET]) + 1
        with suppress(msgspec.DecodeError, RecursionError):
            version = msgspec.msgpack.decode(content[2], type=_Versioned).version
            refuse_newer(version, _VERSION, f"The journal {self._queue.name if self._queue else ''}")
            entry = msgspec.msgpack.decode(content[2], type=_Entry)
            if entry.writer == self.me:
                return entry.number
            for fingerprint, mark in entry.marks.items():
                self.mark(fingerprint, mark, durably=False)
            self.position = entry.position or self.position
        return 0

    def _change(self) -> int:
        if self._queue is None:
            self._unwritten.clear()
        else:
            self._changed += 1
            if self._writer is None or self._writer.done():
                self._writer = asyncio.create_task(self._write(self._queue))
        return self._changed

    async def _write(self, queue: Queue) -> None:
        subject, waits = f"The failure to write to {queue.name}", pauses()
        try:
            while self._written < self._changed:
                number, marks, self._unwritten = self._changed, self._unwritten, {}
                # The position goes in every entry, so that retention never takes the last copy.
                entry = _Entry(_VERSION, self.me, number, marks, self.position if self._own_position else None)
                try:
                    await asyncio.shield(
                        self._publisher.publish(queue, Record(msgspec.msgpack.encode(entry)), safely=True)
                    )
                except PublishError as error:
                    self._unwritten = marks | self._unwritten
                    self._health.report(subject, f"Crash marks and stream offsets cannot be stored: {error}")
                    await asyncio.sleep(next(waits))
                else:
                    self._written = number
                    self._progress.set()
        finally:
            self._health.clear(subject)
