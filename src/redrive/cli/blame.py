"""Words an error in the user's code as one message that says where it arose."""

import os
import sysconfig
import traceback
from pathlib import Path

import redrive
from redrive.errors import ConfigError

_OURS = tuple(f"{Path(redrive.__file__).parent}{suffix}{os.sep}" for suffix in ("", "_services"))
_NEVER_THE_USERS = (*_OURS, "<", "uvloop/")
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def blame(error: BaseException, doing: str) -> str:
    """Returns one message that gives the error, what was being done, and the user's file and line."""
    frames = [*traceback.extract_tb(error.__traceback__)]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(traceback.FrameSummary(error.filename, error.lineno, ""))
        text = error.msg
    if not isinstance(error, ConfigError):
        text = f"{doing} failed with {type(error).__name__}: {text}".removesuffix(": ")
    users = [frame for frame in frames if not frame.filename.startswith(_NEVER_THE_USERS + _LIBRARIES)]
    if not users:
        return text
    frame = users[-1]
    place = frame.filename.removeprefix(f"{Path.cwd()}{os.sep}")
    return f"{text}\n  at {place}:{frame.lineno}: {frame.line}"
