"""repid, acknowledging after the handler. For speed, msgspec replaces its converter. It keeps no key order."""

import asyncio
from typing import Any

from repid import AmqpServer, BasicConverter, Repid, Router, catch_all_routing_strategy

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import decode_order
from benchmarks.harness.workloads import handler_for


class _Typed(BasicConverter):
    async def convert_inputs(self, *, message: Any, **_: Any) -> Any:
        return [decode_order(message.payload)], {}


async def consume(job: Job, meter: Meter) -> None:
    app, router, server = Repid(), Router(), AmqpServer(job["broker"])
    app.servers.register_server("default", server, is_default=True)
    handler = handler_for(job, meter)
    router.actor(handler, channel=job["queue"], routing_strategy=catch_all_routing_strategy, converter=_Typed)
    app.include_router(router)
    async with server.connection():
        worker = asyncio.create_task(app.run_worker(tasks_limit=job.get("concurrency", 1000), register_signals=[]))
        await meter.finished()
        worker.cancel()
        await asyncio.wait([worker], timeout=5)
