"""Lets a plain handler's thread use async middleware and dependencies, which must run on the event loop."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from contextvars import Context, ContextVar, Token, copy_context
from typing import Any

# What a step returned and what it raised, and the context variables that it left.
_Outcome = tuple[Any, BaseException | None, Context]
_UNSET = object()


class LoopBridge:
    """Runs the async steps of one try on the loop, while the try's thread waits.

    All steps run in one task, since a context manager must be left by the task that entered it. Context variables are
    copied both ways at each step.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._task: asyncio.Task[None] | None = None
        self._steps: asyncio.Queue[tuple[Awaitable[Any], Context, asyncio.Future[_Outcome]]]
        self._copied_to_thread: dict[ContextVar[Any], Token[Any]] = {}

    def wait(self, step: Awaitable[Any]) -> Any:
        """Awaits `step` on the loop, and returns its result."""
        value, error, variables = asyncio.run_coroutine_threadsafe(self._submit(step), self._loop).result()
        _adopt(variables, self._copied_to_thread)
        if error:
            raise error
        return value

    @contextmanager
    def entered(self, manager: AbstractAsyncContextManager[Any]) -> Iterator[Any]:
        """Turns an async context manager into a plain one that never swallows an error."""
        value = self.wait(manager.__aenter__())
        try:
            yield value
        except BaseException as error:
            self.wait(manager.__aexit__(type(error), error, error.__traceback__))
            raise
        self.wait(manager.__aexit__(None, None, None))

    def close(self) -> None:
        """Ends the task, if any step needed one."""
        if self._task:
            with suppress(RuntimeError):  # The loop closed while the handler was stuck.
                self._loop.call_soon_threadsafe(self._task.cancel)

    async def _submit(self, step: Awaitable[Any]) -> _Outcome:
        if self._task is None or self._task.done():
            self._steps = asyncio.Queue()
            self._task = asyncio.create_task(self._serve())
        outcome: asyncio.Future[_Outcome] = self._loop.create_future()
        self._steps.put_nowait((step, copy_context(), outcome))
        return await outcome

    async def _serve(self) -> None:
        copied: dict[ContextVar[Any], Token[Any]] = {}
        while True:
            step, variables, outcome = await self._steps.get()
            _adopt(variables, copied)
            try:
                value, error = await step, None
            except BaseException as raised:
                value, error = None, raised
            if outcome.cancelled():  # The loop is closing.
                return
            outcome.set_result((value, error, copy_context()))


def _adopt(variables: Context, copied: dict[ContextVar[Any], Token[Any]]) -> None:
    """Makes the current context match `variables`. `copied` remembers how to undo what earlier calls set."""
    for variable in [variable for variable in copied if variable not in variables]:
        variable.reset(copied.pop(variable))
    for variable, value in variables.items():
        if variable.get(_UNSET) is not value:
            copied.setdefault(variable, variable.set(value))
