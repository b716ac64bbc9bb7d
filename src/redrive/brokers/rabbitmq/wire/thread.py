"""One socket, served by pika on a thread of its own, so that a blocked event loop cannot starve its heartbeats.

This is the only module that uses pika's private names.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.exceptions import StreamLostError

from redrive.brokers.rabbitmq.wire.frames import Content, Splitter
from redrive.brokers.rabbitmq.wire.inbox import Inbox

_THREAD_NAME = "redrive-amqp"
_READ_SIZE = 2**20

# pika logs each failure several times over, with tracebacks. We report it once.
for _name in [name for name in logging.root.manager.loggerDict if name.startswith("pika.")]:
    logging.getLogger(_name).addFilter(lambda record: record.threadName != _THREAD_NAME)


class Peer(Protocol):
    """Called on the event loop."""

    def opened(self, frame_max: int, channel_max: int) -> None: ...
    def received(self, frames: list[tuple[int, Content]]) -> None: ...
    def blocked(self, reason: str | None) -> None: ...
    def ended(self, error: BaseException) -> None: ...


class _Socket(AsyncioConnection):
    """pika keeps the handshake, TLS and heartbeats. The channels' frames go to `take`."""

    take: Callable[[bytes], None] | None = None

    def divert(self, take: Callable[[bytes], None]) -> None:
        self.take = take
        # Each read waits its turn for the interpreter lock, so make it count.
        transport: Any = self._transport
        transport._MAX_RECV_BYTES = transport._MAX_CONSUME_BYTES = _READ_SIZE

    def to_pika(self, data: bytes) -> None:
        super()._on_data_available(data)

    def _on_data_available(self, data_in: bytes) -> None:
        if self.take is None:
            self.to_pika(data_in)
        else:
            self.bytes_received += len(data_in)
            self.take(data_in)


class Wire:
    def __init__(self, parameters: pika.ConnectionParameters, peer: Peer) -> None:
        # By channel. A delivery for a channel that is not here is dropped.
        self.inboxes: dict[int, Inbox] = {}
        self._peer = peer
        self._home = asyncio.get_running_loop()
        self._loop = asyncio.SelectorEventLoop()
        threading.Thread(target=self._run, args=(parameters,), name=_THREAD_NAME, daemon=True).start()

    def send(self, data: bytes) -> None:
        _post(self._loop, self._send, data)

    def close(self) -> None:
        _post(self._loop, self._close)

    def abort(self) -> None:
        _post(self._loop, self._abort)

    def _run(self, parameters: pika.ConnectionParameters) -> None:
        try:
            self._socket = _Socket(parameters, self._opened, self._ended, self._ended, self._loop)
            self._splitter = Splitter(self._socket.to_pika)
            self._loop.run_forever()
        except Exception as error:
            _post(self._home, self._peer.ended, error)
        finally:
            self._loop.close()

    def _opened(self, _: object) -> None:
        socket, peer = self._socket, self._peer
        socket.divert(self._take)
        socket.add_on_connection_blocked_callback(
            lambda _, frame: _post(self._home, peer.blocked, str(frame.method.reason))
        )
        socket.add_on_connection_unblocked_callback(lambda *_: _post(self._home, peer.blocked, None))
        _post(self._home, peer.opened, socket.params.frame_max, socket.params.channel_max)

    def _ended(self, _: object, error: BaseException) -> None:
        _post(self._home, self._peer.ended, error)
        # pika closes the socket after this callback.
        self._loop.call_later(0.01, self._loop.stop)

    def _take(self, data: bytes) -> None:
        deliveries, others = self._splitter.split(data)
        for channel, batch in deliveries.items():
            if inbox := self.inboxes.get(channel):
                inbox.put(batch)
        if others:
            self._home.call_soon_threadsafe(self._peer.received, others)

    def _send(self, data: bytes) -> None:
        if self._socket.is_open:
            self._socket._adapter_emit_data(data)

    def _close(self) -> None:
        if not (self._socket.is_closed or self._socket.is_closing):
            self._socket.close()

    def _abort(self) -> None:
        if self._socket.take is None:
            self._close()
        elif not self._socket.is_closed:
            self._socket._terminate_stream(StreamLostError("abandoned"))


def _post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> None:
    with suppress(RuntimeError):  # That loop has closed.
        loop.call_soon_threadsafe(callback, *arguments)
