"""Reads a consumer's lots a few at a time, so that the reader never holds all of a large fleet's parked keys."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TypeVar

_Shard = TypeVar("_Shard")
_RECORDS_AT_A_TIME = 20_000


async def few_at_a_time(
    shards: Sequence[_Shard], read: Callable[[Sequence[_Shard]], Awaitable[Iterable[Mapping[bytes, bytes]]]]
) -> AsyncGenerator[Mapping[bytes, bytes]]:
    """Yields the shards' lots. Keys are spread evenly, so the first lot shows how many can be read together."""
    width, largest = 1, 1
    while shards:
        some, shards = shards[:width], shards[width:]
        for lot in await read(some):
            largest = max(largest, len(lot))
            yield lot
        width = max(_RECORDS_AT_A_TIME // largest, 1)
