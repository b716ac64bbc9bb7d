"""Reads random advertisements."""

import random

from benchmarks.harness.web import keep_asking, serving

AD = '{"id":1,"title":"Bicycle","metadata":{"createdAt":"2030-01-01T00:00:00.000Z","modifiedAt":null,"version":1}}'


async def redrive(job, meter):
    await _load(["redrive", "run", "advertisements", "--store", job["store"], "--http"], job, meter)


async def starlette(job, meter):
    await _load(["benchmarks.harness.bare", "/api/v1/ads/{id}", AD], job, meter)


async def _load(command, job, meter):
    def read(ask):
        return ask(f"GET /api/v1/ads/{random.randint(1, job['ads'])}", containing=b"Bicycle")

    # Reads never call the User service.
    async with serving(command, read, USER_ROUTE="http://127.0.0.1:9") as server:
        await keep_asking(server, read, job, meter)
