import asyncio

from repid import AmqpServer, Message, Repid, Router

from benchmarks.incidents.apps import SETTINGS, TUNED, handle, should_retry

app, router, server = Repid(), Router(), AmqpServer(SETTINGS["url"])
app.servers.register_server("default", server, is_default=True)


@router.actor(channel=SETTINGS["queue"])
async def receive(number: int, tenant: int, message: Message) -> None:
    try:
        await handle(number)
    except Exception as error:
        retries = int(message.headers.get("retries", 0))
        if not TUNED or not should_retry(retries, error):
            raise
        headers = {"topic": "receive", "retries": str(retries + 1)}
        await message.send_message(
            channel=SETTINGS["delay"], payload=message.payload, content_type=message.content_type, headers=headers
        )


async def main() -> None:
    app.include_router(router)
    async with server.connection():
        await app.run_worker(**{"tasks_limit": 16} if TUNED else {})


asyncio.run(main())
