import asyncio
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.plan import Contender, Row, Suite, Target

ADS = 10_000


async def fill(path):
    from redrive_services.advertisements.store import open_store
    from redrive_services.common.store_url import SqliteFile

    async with open_store(SqliteFile(path)) as store:
        await asyncio.gather(*(store.add("Bicycle") for _ in range(ADS)))


@contextmanager
def stocked(quick):
    with TemporaryDirectory() as folder:
        path = Path(folder, "ads.db")
        asyncio.run(fill(path))
        timing = {"seconds": 0.5, "warmup": 0.1} if quick else {"seconds": 3, "warmup": 0.5}
        yield {"store": f"sqlite:///{path}", "ads": ADS, "connections": 32, **timing}


SUITE = Suite(
    [
        Row(
            "read",
            "GET /api/v1/ads/{id} among 10,000 on SQLite, over 32 connections",
            stocked,
            [
                Contender("redrive", "benchmarks.advertisements.load:redrive"),
                Contender("bare Starlette", "benchmarks.advertisements.load:starlette"),
            ],
            [Target("redrive", "bare Starlette", at_least=0.25)],
        )
    ],
    packages=["litestar", "starlette", "uvicorn"],
)
