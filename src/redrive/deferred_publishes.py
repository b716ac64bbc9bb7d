"""Publishes that wait for a codec to look its schema up, and those behind them, in the order of their calls."""

import asyncio
from collections.abc import Awaitable, Callable

from redrive.brokers.records import Record
from redrive.codecs.waiting import after_lookups
from redrive.current import PendingPublish, current_try, running_loop

# For each app or publisher, and each event loop, this has a future that is done when its last waiting publish has gone.
last_in_line: dict[tuple[object, asyncio.AbstractEventLoop], asyncio.Future[None]] = {}
# An event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


def has_line(owner: object) -> bool:
    """Whether a publish that `owner` began on this event loop is still waiting."""
    return (owner, running_loop()) in last_in_line


def defer(owner: object, encode: Callable[[], Record], send: Callable[[Record], Awaitable[None]]) -> PendingPublish:
    """Sends a record once it can be encoded, and once `owner` has sent all that it deferred earlier."""
    loop = asyncio.get_running_loop()
    previous = last_in_line.get((owner, loop))
    gone = last_in_line[owner, loop] = loop.create_future()

    def leave_line(_: object = None) -> None:
        if not gone.done():
            gone.set_result(None)
        if last_in_line.get((owner, loop)) is gone:
            del last_in_line[owner, loop]

    async def send_in_turn() -> None:
        current_try.set(None)  # The try waits for this whole task instead.
        if previous:
            await asyncio.shield(previous)
        confirmation = send(await after_lookups(encode))
        leave_line()
        await confirmation

    task = loop.create_task(send_in_turn())
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    task.add_done_callback(leave_line)
    publish = PendingPublish(task)
    if (attempt := current_try.get()) is not None:
        attempt.published(publish)
    return publish
