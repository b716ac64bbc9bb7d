"""An empty database for the length of a run."""

import asyncio
import os
import uuid
from contextlib import contextmanager
from urllib.parse import urlsplit

import asyncpg


def query(url, statement):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    return asyncio.run(run())


@contextmanager
def postgres_database():
    server, name = os.environ["POSTGRES_URL"], f"bench_{uuid.uuid4().hex}"
    query(server, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        query(server, f"DROP DATABASE {name} WITH (FORCE)")
