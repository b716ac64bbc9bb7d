"""Waits for a codec that has to ask a server for a schema."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from redrive.errors import Rejected

T = TypeVar("T")


class LookupPending(Rejected):
    """A codec has asked a healthy server for a schema, and must be called again in `retry_after` seconds.

    It is raised in place of blocking the event loop. It is no failure, and costs a message no try.
    """


async def after_lookups(use_codec: Callable[[], T]) -> T:
    """Calls a function that encodes or decodes, until its codec has the schemas that it needs."""
    while True:
        try:
            return use_codec()
        except LookupPending as pending:
            await asyncio.sleep(pending.retry_after)


def after_lookups_sync(use_codec: Callable[[], T]) -> T:
    """Does what `after_lookups` does, for a caller that blocks in any case."""
    while True:
        try:
            return use_codec()
        except LookupPending as pending:
            time.sleep(pending.retry_after)
