"""Where the processes of one user find each other: Unix sockets in a folder that only that user can enter.

Every app imports this module, so its slower imports wait until they are needed.
"""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from redrive.errors import ConfigError

FOLDER_VARIABLE = "REDRIVE_RUNTIME_DIR"
WORKER_VARIABLE = "REDRIVE_WORKER"


class Worker(NamedTuple):
    """One of the `count` processes of `run --workers`, or a process on its own."""

    family: str
    number: int
    size: int


def this_worker() -> Worker:
    """Returns this process's place among the workers, as its environment gives it."""
    match os.environ.get(WORKER_VARIABLE, "").split(":"):
        case [family, number, size] if (family + number + size).isdecimal() and family and number and size:
            return Worker(family, int(number), int(size))
    return Worker(str(os.getpid()), 0, 1)


def runtime_folder() -> Path:
    """Returns the private folder for control sockets, and creates it if need be.

    It is not under XDG_RUNTIME_DIR, which a login has and a service of the same user lacks.
    """
    import tempfile

    if not hasattr(os, "getuid"):
        raise ConfigError("This system has no Unix sockets.")
    folder = Path(os.environ.get(FOLDER_VARIABLE) or Path(tempfile.gettempdir(), f"redrive-{os.getuid()}"))
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        found = folder.lstat()
    except OSError as error:
        raise ConfigError(f"{folder} cannot be made: {error.strerror}. Set {FOLDER_VARIABLE} to another.") from None
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise ConfigError(
            f"{folder} must be a folder that is yours alone (mode 700), since it gives control of your apps. "
            f"Mend that, or set {FOLDER_VARIABLE} to another."
        )
    return folder


class SocketName(NamedTuple):
    """The parts of a socket's name. They are short, since its whole path must fit in about 100 bytes."""

    app: str = "*"
    broker: str = "*"
    family: str = "*"
    run: str = "*"

    @property
    def path(self) -> Path:
        """The socket's path."""
        return runtime_folder() / ".".join(self)

    def matches(self) -> list["SocketName"]:
        """Returns the sockets that match this name, in which `*` stands for any part."""
        names = (path.name.split(".") for path in sorted(runtime_folder().glob(self.path.name)))
        return [SocketName(*parts) for parts in names if len(parts) == len(self)]


def tag(text: str) -> str:
    """Returns a short hash of the text, for use in a socket's name."""
    import hashlib

    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=4).hexdigest()
