"""Tells a connection to a real server from one to a stand-in that the kit's own event loop serves."""

import os
import socket
from collections.abc import Callable, Iterable
from typing import Any

LOCAL_HOSTS = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")


class RealServer(RuntimeError):
    """Async code under a kit tried to reach a server whose answers the virtual clock would not wait for."""

    def __init__(self, address: Any) -> None:
        where = f"{address[0]}:{address[1]}" if isinstance(address, tuple) else os.fsdecode(address)
        super().__init__(
            f"Async code under the Kit tried to reach a real server at {where}. The kit's clock is virtual, and would "
            "not wait for its answers. Replace the client with a stand-in, for example through "
            "app.dependency_overrides, or test with `async with app.running(...)`, which runs in real time."
        )


def is_served(address: Any, descriptors: Iterable[int]) -> bool:
    """Whether one of these file descriptors is a socket that is bound to the address."""
    for descriptor in descriptors:
        bound = _address(descriptor, socket.socket.getsockname)
        if isinstance(bound, tuple) and isinstance(address, tuple):
            if bound[1] == address[1] and address[0] in (bound[0], *LOCAL_HOSTS):
                return True
        elif bound and bound == address:
            return True
    return False


def peer_of(descriptor: int) -> Any:
    """Returns the address that a socket is connected to, or something false if it has none or is not a socket."""
    return _address(descriptor, socket.socket.getpeername)


def _address(descriptor: int, read: Callable[[socket.socket], Any]) -> Any:
    try:
        borrowed = socket.socket(fileno=descriptor)
    except OSError:
        return None
    try:
        return read(borrowed)
    except OSError:
        return None
    finally:
        borrowed.detach()
