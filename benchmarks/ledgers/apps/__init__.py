"""Each Python consumer as its own quick start has it, and the handler that they all call."""

import asyncio
import json
import os
import socket
import threading
import time
from functools import cache

SETTINGS_VARIABLE = "LEDGER_SETTINGS"
SETTINGS = json.loads(os.environ.get(SETTINGS_VARIABLE, "{}"))

_one_call = threading.Lock()


async def handle(number: int) -> None:
    await asyncio.sleep(_seconds(number))
    _call_dependency(number)


def handle_sync(number: int) -> None:
    time.sleep(_seconds(number))
    _call_dependency(number)


def _seconds(number: int) -> float:
    return (2 + number % 7) / 1000


@cache
def _connection() -> socket.socket:
    return socket.create_connection(("127.0.0.1", SETTINGS["dependency"]))


def _call_dependency(number: int) -> None:
    with _one_call:
        _connection().sendall(number.to_bytes(4))
        match _connection().recv(1):
            case b"F":
                raise ValueError("refused")
            case b"D":
                raise ConnectionError("the dependency is down")
            case b"K" | b"":
                os._exit(1)
