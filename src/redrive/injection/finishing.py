"""Finishes the work that a handler returned undone."""

import asyncio
import concurrent.futures
import inspect

from redrive.current import CurrentTry


class NeverRan(Exception):
    """The handler returned a generator, so calling it did none of its work."""


def is_undone(returned: object) -> bool:
    """Whether a handler's result is work that has yet to be done."""
    is_generator = inspect.isgenerator(returned) or inspect.isasyncgen(returned)
    return is_generator or inspect.isawaitable(returned) or isinstance(returned, concurrent.futures.Future)


async def finish(returned: object, attempt: CurrentTry) -> None:
    """Awaits any work that the handler returned undone, as a decorator that forgets `await` does."""
    while is_undone(returned):
        if inspect.iscoroutine(returned) and attempt.interrupted:
            return returned.close()
        if inspect.isawaitable(returned):
            returned = await returned
        elif isinstance(returned, concurrent.futures.Future):
            returned = await asyncio.wrap_future(returned)
        else:
            raise NeverRan
    return None
