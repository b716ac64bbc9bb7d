"""What a supervisor and its workers tell each other, as lines of JSON on a socket pair.

The end of the supervisor's side means "drain and exit". So a worker cannot outlive its supervisor, however that ends.
"""

from typing import Literal

import msgspec
from msgspec import Struct

from redrive.cli.exits import Exit


class WorkerSlot(Struct, frozen=True):
    """A worker's place in the run, which is the same after a restart. It is sent after the `Job`."""

    run: str
    index: int
    # The descriptor of the listening socket that all workers share.
    listener: int | None


# The only other line from the supervisor: list what is held before draining.
GIVE_UP = b"give up\n"


class Report(Struct, frozen=True):
    """A worker's message to its supervisor.

    A handler can exit with any status, so only an `ended` report shows that the worker itself chose to.
    """

    state: Literal["started", "idle", "ended", "died"]
    # When idle: how many tries the worker has ever begun.
    tries: int = 0
    status: Exit = Exit.OK
    # Why the worker ended or, when idle, what its whole group has parked.
    text: str = ""


def line(value: Struct) -> bytes:
    """Encodes a message as one line of JSON."""
    return msgspec.json.encode(value) + b"\n"
