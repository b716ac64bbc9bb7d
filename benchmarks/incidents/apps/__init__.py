"""Each Python contender's app, the handler that they all call, and the retry policy that the tuned peers share."""

import asyncio
import json
import os
import socket
from email.message import Message
from urllib.error import HTTPError

from benchmarks.incidents.catalogue import Answer

SETTINGS_VARIABLE = "INCIDENT_SETTINGS"
SETTINGS = json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))
TUNED = SETTINGS.get("tuned")

# A tuned peer waits 1 s before its first retry, and twice as long each time, up to this many seconds.
MAX_WAIT = 5
_RETRIES = 3

# Connections to the dependency are reused, since opening one for each call would load the machine.
_idle: list[socket.socket] = []


class VendorError(Exception):
    """An error that no library has heard of."""


def should_retry(retries: int, error: BaseException) -> bool:
    """A tuned peer retries a familiar outage for ever, and any other error three times."""
    return isinstance(error, ConnectionError | TimeoutError | HTTPError) or retries < _RETRIES


async def handle(number: int) -> None:
    loop, connection = asyncio.get_running_loop(), _connection()
    connection.setblocking(False)
    await loop.sock_sendall(connection, number.to_bytes(4))
    _obey(await loop.sock_recv(connection, 1), connection)


def handle_sync(number: int) -> None:
    connection = _connection()
    connection.sendall(number.to_bytes(4))
    _obey(connection.recv(1), connection)


def _connection() -> socket.socket:
    try:
        return _idle.pop()
    except IndexError:
        return socket.create_connection(("127.0.0.1", SETTINGS["dependency"]))


def _obey(answer: bytes, connection: socket.socket) -> None:
    _idle.append(connection)
    match answer:
        case Answer.BUG:
            raise KeyError("tier")
        case Answer.REFUSED:
            raise ConnectionRefusedError("the dependency is down")
        case Answer.UNFAMILIAR:
            raise VendorError("code 17")
        case Answer.HTTP_500:
            raise HTTPError("http://127.0.0.1/", 500, "Internal Server Error", Message(), None)
        case Answer.TIMED_OUT:
            raise TimeoutError("the dependency took too long")
        case Answer.EXIT | b"":
            os._exit(1)
