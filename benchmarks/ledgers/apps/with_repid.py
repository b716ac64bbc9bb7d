import asyncio

from repid import AmqpServer, Repid, Router

from benchmarks.ledgers.apps import SETTINGS, handle

app, router, server = Repid(), Router(), AmqpServer(SETTINGS["url"])
app.servers.register_server("default", server, is_default=True)


@router.actor(channel=SETTINGS["queue"])
async def receive(number: int) -> None:
    await handle(number)


async def main() -> None:
    app.include_router(router)
    async with server.connection():
        await app.run_worker()


asyncio.run(main())
