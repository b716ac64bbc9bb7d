import uuid
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import asyncpg
import pytest

from tests.outbox.firestore_standin import GIVEN_EMULATOR, StandIn
from tests.outbox.fixtures import faulty_firestore, firestore  # noqa: F401


@pytest.fixture(scope="module")
def places(request, tmp_path_factory):
    """Opens the broker's and the store's URL for a kind of store. PostgreSQL comes with RabbitMQ."""
    kind, folder = getattr(request, "param", "postgres"), tmp_path_factory.mktemp("respondent-data")
    name, local = f"test_{uuid.uuid4().hex}", f"sqlite:///{folder}/broker.db"
    servers = [request.getfixturevalue(it) for it in ("rabbitmq_url", "postgres_url") if kind == "postgres"]

    @asynccontextmanager
    async def opened():
        if kind == "sqlite":
            yield local, f"sqlite:///{folder}/store.db", folder
        elif kind == "firestore":
            with StandIn() as standin, pytest.MonkeyPatch.context() as patch:
                patch.setenv("FIRESTORE_EMULATOR_HOST", GIVEN_EMULATOR or standin.host)
                yield local, f"firestore://{name.replace('_', '-')[:20]}", folder
        else:
            admin = await asyncpg.connect(servers[1])
            await admin.execute(f"CREATE DATABASE {name} TEMPLATE template0")
            yield servers[0], urlsplit(servers[1])._replace(path=f"/{name}").geturl(), folder
            await admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
            await admin.close()

    return opened
