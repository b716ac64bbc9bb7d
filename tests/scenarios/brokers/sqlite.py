import sqlite3
from contextlib import asynccontextmanager, closing
from typing import ClassVar

from redrive.testing.conformance import Harness

_IN_TOPIC = "id >> 40 = (SELECT id FROM redrive_topics WHERE name = '{}')"


class SqliteHarness(Harness):
    kind = "sqlite"
    impatient: ClassVar = {"lease": 2}
    silence = 2
    largest_body = 16 * 2**20 - 10

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self._path = folder / "broker.db"
        self.url = f"sqlite:///{self._path}"

    def refusing(self, destination):
        return self._refusing("messages", f"NEW.{_IN_TOPIC.format(destination)}")

    def refusing_to_park(self):
        return self._refusing("parked", "true")

    @asynccontextmanager
    async def _refusing(self, table, condition):
        self._execute(
            f"""CREATE TRIGGER refuse BEFORE INSERT ON redrive_{table} WHEN {condition}
            BEGIN SELECT RAISE(ABORT, 'refused'); END"""
        )
        yield
        self._execute("DROP TRIGGER refuse")

    def stored_size(self, destination):
        return self._execute(f"SELECT length(record) FROM redrive_messages WHERE {_IN_TOPIC.format(destination)}")[0][0]

    def clean_up(self):
        pass

    def _execute(self, statement):
        with closing(sqlite3.connect(self._path, isolation_level=None, timeout=60)) as connection:
            return connection.execute(statement).fetchall()
