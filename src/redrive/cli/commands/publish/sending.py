"""Sends one input to the broker, shows the progress, and reports how it ended."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import BinaryIO

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from redrive.brokers.shared.broker import Broker
from redrive.cli.commands.publish.jsonlines import BadLine, Lines, record_of
from redrive.cli.commands.publish.receipts import Receipts
from redrive.cli.exits import Exit, Failed
from redrive.cli.terminal import count, err, out, remark
from redrive.errors import ConfigError

_PLAIN_PROGRESS_INTERVAL = 5.0
_PROGRESS_INTERVAL = 0.1


class Sending:
    """One run of `publish`, which streams lines to the broker."""

    def __init__(self, source: BinaryIO, destination: str, key_field: str | None, from_line: int, delay: float) -> None:
        self.stop: Failed | None = None
        self._source = source
        self._lines = Lines(source.fileno())
        self._receipts = Receipts()
        self._destination = destination
        self._key_field = key_field
        self._from_line = from_line
        self._delay = delay
        # The first line that has not gone to the broker.
        self._line = 1
        self._at_end = False
        self._last_body = b""

    async def run(self, broker: Broker) -> None:
        """Publishes the lines, until the input ends or something stops it."""
        if self._source.isatty():
            remark("Note", "Reading JSON Lines from the terminal. Ctrl-D ends them.")
        with _progress(self._source) as show:
            sender = asyncio.create_task(self._send_all(broker))
            watcher = asyncio.create_task(self._watch(sender, show))
            try:
                await sender
            except BadLine as error:
                self.stop = Failed(f"Line {self._line} {error}", Exit.BAD_INPUT)
            except OSError as error:
                self.stop = Failed(f"Cannot read line {self._line}: {error.strerror}.", Exit.BAD_INPUT)
            except asyncio.CancelledError:
                self.stop = Failed("Interrupted.", Exit.INTERRUPTED)
            try:
                await self._receipts.finish()
            finally:
                watcher.cancel()

    def report(self) -> None:
        """Says what was published, and raises `Failed` if that was not everything."""
        receipts, stop = self._receipts, self.stop
        if receipts.failure:
            line, error = receipts.failure
            status = Exit.USAGE if isinstance(error, ConfigError) else Exit.BROKER
            stop = Failed(f"Line {line} was not confirmed. {str(error).rstrip('.')}.", status)
        if stop:
            unsent = max(self._line, self._from_line)
            lines = [str(stop), *receipts.account(None if self._at_end else unsent)]
            if receipts.confirmed:
                lines.append(receipts.advice(unsent))
            raise Failed("\n".join(lines), stop.status)
        if self._from_line > self._line:
            had = count(self._line - 1, "line")
            raise ConfigError(
                f"--from-line {self._from_line} is past the end: the input has {had}. Published: nothing."
            )
        out.print(f"Published {count(receipts.confirmed, 'message')} to {self._destination}.")
        if receipts.confirmed == 1 and self._last_body.lstrip().startswith(b"[{"):
            remark("Warning", "That message is a whole JSON array. For one message an item, use `jq -c '.[]'` first.")

    async def _send_all(self, broker: Broker) -> None:
        receipts = self._receipts
        async for batch in self._lines.batches():
            receipts.collect()
            for line in batch:
                if receipts.failure:
                    return
                record = record_of(line, self._key_field) if self._line >= self._from_line else None
                if record:
                    self._last_body, record.delay = line, self._delay
                    confirmation = broker.publish(self._destination, record)
                    receipts.expect(self._line, len(line), confirmation)
                self._line += 1
                # A refusal on the spot, as of a message that is too large, must not let later lines overtake it.
                if record and confirmation.done() and confirmation.exception():
                    return
                if receipts.full:
                    await receipts.make_room()
        self._at_end = True

    async def _watch(self, sender: asyncio.Task[None], show: Callable[[int, int], None]) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_INTERVAL)
            self._receipts.collect()
            if self._receipts.failure:
                sender.cancel()  # It may be waiting for input that is long in coming.
            show(self._lines.bytes_read, self._receipts.confirmed)


@contextmanager
def _progress(source: BinaryIO) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of the bytes read and the messages confirmed."""
    size = os.fstat(source.fileno()).st_size if source.seekable() else 0
    columns = (BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    live = err.is_terminal and not source.isatty()
    next_line_at = time.monotonic() + _PLAIN_PROGRESS_INTERVAL
    progress = Progress(*columns, console=err, transient=True)
    task = progress.add_task("", total=size or None)

    def show(read: int, confirmed: int) -> None:
        nonlocal next_line_at
        progress.update(task, completed=read, description=f"{confirmed:,} confirmed")
        if not err.is_terminal and time.monotonic() >= next_line_at:
            next_line_at += _PLAIN_PROGRESS_INTERVAL
            err.print(f"{confirmed:,} confirmed" + (f", {read / size:.0%} read" if size else ""))

    with progress if live else nullcontext():
        yield show
