"""How a command ends."""

import os
import threading
from enum import IntEnum

# What an ending process gets beyond its grace period to close its broker and its lifespan.
TIME_TO_CLOSE = 30.0
TIME_FOR_EXIT_HANDLERS = 5.0


class Exit(IntEnum):
    """The exit statuses of every command."""

    OK = 0
    FAILED = 1
    USAGE = 2
    BROKER = 3
    NOT_IDLE = 4
    STOPPED = 5
    BAD_INPUT = 6
    STUCK = 7
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class Failed(Exception):
    """Ends the command with this message and status."""

    def __init__(self, text: str, status: Exit = Exit.FAILED) -> None:
        super().__init__(text)
        self.status = status


def exit_within(seconds: float, status: Exit) -> None:
    """Ends the process by force if it is still here by then, as when Python waits for a thread that is stuck."""
    timer = threading.Timer(seconds, os._exit, [status])
    timer.daemon = True
    timer.start()
