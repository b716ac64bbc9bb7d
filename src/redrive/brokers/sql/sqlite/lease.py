"""A lease among the processes of one machine."""

import sqlite3
from pathlib import Path

from redrive.brokers.sql.sqlite.file import is_locked
from redrive.errors import ConfigError


class FileLease:
    """The lock on an empty database, which works on every system and ends with the process."""

    def __init__(self, path: Path) -> None:
        self.held = False
        try:
            path.parent.mkdir(exist_ok=True)
            self._lock = sqlite3.connect(path, timeout=0, isolation_level=None)
            self._lock.execute("BEGIN EXCLUSIVE")
            self.held = True
        except (OSError, sqlite3.Error) as error:
            if not is_locked(error):
                raise ConfigError(f"{path} cannot be locked: {error}. Check that you may write there.") from None
            self._lock.close()

    async def release(self) -> None:
        """Gives up the lock."""
        self.held = False
        self._lock.close()
