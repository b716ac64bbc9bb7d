"""Reads the table of parked records, which holds a parking lot for each slot of each queue."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from redrive.brokers.sql.database import Database

_KEYS_A_QUERY = 200


async def parked_keys(database: Database, queue: int, slots: Iterable[int]) -> dict[int, list[bytes]]:
    """The keys in each of those slots that has any, as of one moment."""
    statement = f"SELECT slot, key FROM redrive_parked WHERE queue = $1 AND slot IN ({', '.join(map(str, slots))})"
    keys = defaultdict(list)
    for slot, key in await database.query(statement, queue):
        keys[slot].append(key)
    return dict(keys)


async def parked_values(database: Database, queue: int, slot: int, keys: list[bytes]) -> dict[bytes, bytes]:
    """The values of those keys that the slot holds."""
    values: dict[bytes, bytes] = {}
    for start in range(0, len(keys), _KEYS_A_QUERY):
        some = keys[start : start + _KEYS_A_QUERY]
        parameters = ", ".join(f"${number + 3}" for number in range(len(some)))
        statement = f"SELECT key, value FROM redrive_parked WHERE queue = $1 AND slot = $2 AND key IN ({parameters})"
        values.update(await database.query(statement, queue, slot, *some))
    return values


async def read_lots(
    database: Database, queue: int, wanted: Collection[bytes], slots: Iterable[int]
) -> list[dict[bytes, bytes]]:
    """The lots of those slots, with the values of the `wanted` keys."""
    lots = []
    for slot, keys in (await parked_keys(database, queue, slots)).items():
        lot = dict.fromkeys(keys, b"")
        lots.append(lot | await parked_values(database, queue, slot, [key for key in wanted if key in lot]))
    return lots
