"""Batch handlers, under the default policy."""

from redrive import Batch
from redrive.testing.conformance.harness import Harness
from redrive.testing.conformance.keys import among, by_key
from redrive.testing.conformance.needs import needs_order, needs_parking


@needs_order
async def test_batches_fill_from_a_single_key(broker: Harness) -> None:
    app, batches = broker.app(), []

    # The wait is so long that only a full batch can start in time.
    @app.consumer(broker.topic, batch=Batch(500, wait=3600))
    async def store(numbers: list[int]) -> None:
        batches.append(numbers)

    await broker.run(app, range(1500), key=among(1))
    assert batches == [list(range(start, start + 500)) for start in (0, 500, 1000)]


@needs_parking
async def test_a_batch_loses_only_its_bad_rows_and_their_keys_wait(broker: Harness) -> None:
    app, stored, key, bad = broker.app(), [], among(100), (777, 1501)

    @app.consumer(broker.topic, batch=Batch(300))
    def store(numbers: list[int]) -> None:
        if any(number in bad for number in numbers):
            raise ValueError("a row breaks a constraint")
        stored.extend(numbers)

    await broker.run(app, range(2000), key=key)
    assert sorted(int(letter.body or 0) for letter in await broker.letters(app)) == list(bad)
    waiting = {number for first in bad for number in range(first, 2000, 100)}
    assert by_key(stored, key) == by_key((number for number in range(2000) if number not in waiting), key)
