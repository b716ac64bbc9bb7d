from contextlib import asynccontextmanager
from typing import ClassVar

import psycopg

from redrive.testing.conformance import Harness

_IN_TOPIC = "id >> 40 = (SELECT id FROM redrive_broker.topics WHERE name = '{}')"


class PostgresHarness(Harness):
    kind = "postgres"
    impatient: ClassVar = {"lease": 2}
    silence = 2
    largest_body = 16 * 2**20 - 10

    def __init__(self, request, folder):
        super().__init__(request, folder)
        self.url = request.getfixturevalue("postgres_database")

    def refusing(self, destination):
        return self._refusing("messages", f"NEW.{_IN_TOPIC.format(destination)}")

    def refusing_to_park(self):
        return self._refusing("parked", "true")

    @asynccontextmanager
    async def _refusing(self, table, condition):
        self._execute(
            f"""CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF {condition} THEN RAISE 'refused'; END IF;
                RETURN NEW;
            END $$;
            CREATE TRIGGER refuse BEFORE INSERT ON redrive_broker.{table} FOR EACH ROW EXECUTE FUNCTION refuse()"""
        )
        yield
        self._execute("DROP FUNCTION refuse CASCADE")

    def stored_size(self, destination):
        in_topic = _IN_TOPIC.format(destination)
        return self._execute(f"SELECT length(record) FROM redrive_broker.messages WHERE {in_topic} ORDER BY id")[0]

    def clean_up(self):
        """The fixture drops the database."""

    def _execute(self, statements):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statements)
            return cursor.description and cursor.fetchone()
