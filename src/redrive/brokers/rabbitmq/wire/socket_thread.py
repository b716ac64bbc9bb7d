"""One AMQP socket, served on a thread of its own so that a blocked event loop cannot starve its heartbeats."""

import asyncio
import re
import socket
import threading
from typing import Any, Protocol

from pika import spec
from pika.amqp_object import Method

from redrive.brokers.rabbitmq.wire import frames
from redrive.brokers.rabbitmq.wire.buffer import DeliveryBuffer
from redrive.brokers.rabbitmq.wire.errors import ConnectionClosed, FrameError, LoginNotOffered
from redrive.brokers.rabbitmq.wire.parameters import Parameters
from redrive.brokers.shared.tasks import call_on

# Each read waits its turn for the interpreter lock, so reads are large.
_READ_SIZE = 2**20
# Seconds that the server may be silent beyond the heartbeat time-out.
_HEARTBEAT_GRACE = 5.0
# Seconds before the host's next address is tried as well.
_NEXT_ADDRESS_DELAY = 0.25
_MOST_CHANNELS = 65_535


class SocketEvents(Protocol):
    """What a socket thread reports, on the event loop that made it."""

    def opened(self, frame_max: int, channel_max: int, version: tuple[int, ...]) -> None:
        """Reports that the handshake is over, with the agreed limits and the server's version."""

    def received(self, commands: list[frames.Command]) -> None:
        """Reports commands that arrived on channels other than 0. Deliveries are not among them."""

    def blocked(self, reason: str | None) -> None:
        """Reports why the server has blocked publishing, or `None` once it no longer does."""

    def ended(self, error: BaseException) -> None:
        """Reports the error that ended the connection."""


class SocketThread(asyncio.BufferedProtocol):
    """The socket, and the conversation on channel 0: the handshake, heartbeats, alarms and closing."""

    _socket: asyncio.Transport | None = None

    def __init__(self, parameters: Parameters, events: SocketEvents) -> None:
        # Deliveries go straight to their channel's buffer. They are dropped if it has none.
        self.buffers: dict[int, DeliveryBuffer] = {}
        self._parameters = parameters
        self._events = events
        self._parser = frames.FrameParser()
        self._received = memoryview(bytearray(_READ_SIZE))
        # The methods of channel 0, and at last the error that ends the connection.
        self._control: asyncio.Queue[Method | Exception] = asyncio.Queue()
        self._silent_for = 0.0
        self._app_loop = asyncio.get_running_loop()
        self._loop = asyncio.SelectorEventLoop()
        self._task = self._loop.create_task(self._serve())
        threading.Thread(target=self._run, name="redrive-amqp", daemon=True).start()

    def send(self, data: bytes) -> None:
        """Sends encoded frames. Any thread may call this."""
        call_on(self._loop, self._write, data)

    def close(self) -> None:
        """Asks the server to close the connection."""
        self.send(frames.method_frame(0, spec.Connection.Close(200, "Normal shutdown", 0, 0)))

    def abort(self) -> None:
        """Cuts the connection."""
        call_on(self._loop, self._task.cancel)

    # All that follows runs on the socket's thread.

    def connection_made(self, transport: Any) -> None:
        """Keeps the socket for writing."""
        self._socket = transport

    def connection_lost(self, error: Exception | None) -> None:
        """Passes the loss to the conversation on channel 0, which ends the connection."""
        self._control.put_nowait(error or EOFError())

    def get_buffer(self, sizehint: int) -> memoryview:
        """Returns the one buffer that every read reuses."""
        return self._received

    def buffer_updated(self, nbytes: int) -> None:
        """Parses the bytes just read, and passes on the deliveries and commands that they complete."""
        self._silent_for = 0.0
        try:
            deliveries, commands = self._parser.parse(self._received[:nbytes])
        except FrameError as error:
            self._control.put_nowait(error)
            self._disconnect()
            return
        for channel, batch in deliveries.items():
            if buffer := self.buffers.get(channel):
                buffer.put(batch)
        for channel, method, _ in commands:
            if channel == 0:
                self._control.put_nowait(method)
        if commands:
            call_on(self._app_loop, self._events.received, commands)

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._task)
        except (Exception, asyncio.CancelledError) as error:
            self._disconnect()
            self._loop.run_until_complete(asyncio.sleep(0))  # asyncio closes the socket on the loop's next turn.
            call_on(self._app_loop, self._events.ended, error)
        finally:
            self._loop.close()

    async def _serve(self) -> None:
        """Runs the connection, and raises the reason for its end."""
        options = self._parameters.options
        async with asyncio.timeout(options.stack_timeout):
            await self._connect()
            await self._handshake()
        if options.heartbeat:
            self._beat(options.heartbeat)
        while True:
            method = await self._next_method()
            if isinstance(method, spec.Connection.Blocked):
                call_on(self._app_loop, self._events.blocked, str(method.reason))
            elif isinstance(method, spec.Connection.Unblocked):
                call_on(self._app_loop, self._events.blocked, None)

    async def _connect(self) -> None:
        host, options = self._parameters.host, self._parameters.options
        async with asyncio.timeout(options.socket_timeout):
            transport, _ = await self._loop.create_connection(
                lambda: self, *host, ssl=self._parameters.tls, happy_eyeballs_delay=_NEXT_ADDRESS_DELAY
            )
        raw = transport.get_extra_info("socket")
        for name, value in (options.tcp_options or {}).items():
            if name.startswith("TCP_KEEP"):
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if hasattr(socket, name):  # Each platform has only some of them.
                raw.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    async def _handshake(self) -> None:
        parameters, options = self._parameters, self._parameters.options
        self._write(frames.PROTOCOL_HEADER)
        try:
            start = await self._expect(spec.Connection.Start)
        except (EOFError, FrameError):
            raise FrameError("it did not speak AMQP (a TLS port needs amqps://)") from None
        mechanism, response = parameters.credentials.response_for(start)
        if mechanism is None:
            raise LoginNotOffered
        self._tell(spec.Connection.StartOk(parameters.client_properties, mechanism, response))
        tune = await self._expect(spec.Connection.Tune)
        # From the server, 0 means no limit.
        frame_max = min(tune.frame_max or options.frame_max, options.frame_max)
        channel_max = tune.channel_max or _MOST_CHANNELS
        self._tell(spec.Connection.TuneOk(channel_max, frame_max, options.heartbeat))
        self._tell(spec.Connection.Open(parameters.virtual_host))
        await self._expect(spec.Connection.OpenOk)
        version = re.findall(r"\d+", str(start.server_properties.get("version")))[:3]
        call_on(self._app_loop, self._events.opened, frame_max, channel_max, tuple(map(int, version)))

    async def _expect(self, kind: type[Method]) -> Any:
        method = await self._next_method()
        if not isinstance(method, kind):
            raise FrameError(f"it sent {method.NAME} instead of {kind.NAME}")
        return method

    async def _next_method(self) -> Method:
        method = await self._control.get()
        if isinstance(method, Exception):
            raise method
        if isinstance(method, spec.Connection.CloseOk):
            raise ConnectionClosed("the connection was closed")
        if isinstance(method, spec.Connection.Close):
            self._tell(spec.Connection.CloseOk())  # type: ignore[no-untyped-call]
            raise ConnectionClosed(str(method.reply_text), method.reply_code or 0)
        return method

    def _beat(self, timeout: int) -> None:
        """Sends a heartbeat, and ends the connection if the server has been silent for too long.

        Silence is counted in beats and not by the clock, so a process that was frozen does not blame the server.
        """
        if self._silent_for >= timeout + _HEARTBEAT_GRACE:
            self._control.put_nowait(ConnectionClosed("its heartbeats stopped"))
        self._write(frames.HEARTBEAT)
        self._silent_for += timeout / 2
        self._loop.call_later(timeout / 2, self._beat, timeout)

    def _tell(self, method: Method) -> None:
        self._write(frames.method_frame(0, method))

    def _write(self, data: bytes) -> None:
        if self._socket and not self._socket.is_closing():
            self._socket.write(data)

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.abort()
            self._socket = None
