"""A retry middleware of the kind that FastStream's docs describe."""

import asyncio
from json import JSONDecodeError

from faststream import BaseMiddleware
from pydantic import ValidationError

from benchmarks.incidents.apps import MAX_WAIT, should_retry


class Retries(BaseMiddleware):
    async def consume_scope(self, call_next, msg):
        retries = 0
        while True:
            try:
                return await call_next(msg)
            except Exception as error:
                if isinstance(error, JSONDecodeError | ValidationError) or not should_retry(retries, error):
                    return await self.give_up(msg, error)
            await asyncio.sleep(min(2**retries, MAX_WAIT))
            retries += 1

    async def give_up(self, message, error: Exception) -> None:
        """Lets FastStream reject the message, which RabbitMQ then dead-letters."""
        raise error
