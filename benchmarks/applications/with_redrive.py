"""redrive with one middleware, one dependency and dispatch, none of which does any work of its own."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

from benchmarks.harness import Job, Meter
from benchmarks.harness.data import Order
from benchmarks.harness.ours import new_app, run
from redrive import Depends, Field, Message


async def consume(job: Job, meter: Meter) -> None:
    """The middleware is a class and the dependency an async function, as FastStream's are."""

    async def session() -> int:
        return 1

    await _consume(job, meter, nullcontext, session)


async def with_generators(job: Job, meter: Meter) -> None:
    """Both are generators, as they would be around a transaction."""

    @contextmanager
    def middleware(message: Message) -> Iterator[None]:
        yield

    async def session() -> AsyncIterator[int]:
        yield 1

    await _consume(job, meter, middleware, session)


async def _consume(job: Job, meter: Meter, middleware: Callable[[Message], Any], session: Callable[[], Any]) -> None:
    app = new_app(job)

    @app.dispatcher(job["source"], by=Field("currency"), middleware=[middleware]).on("GBP")
    async def handle(order: Order, db: Annotated[int, Depends(session)]) -> None:
        meter.tick()

    await run(app, job, meter)
