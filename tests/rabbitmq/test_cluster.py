"""Three nodes under load."""

import asyncio
import itertools
import json
from collections import defaultdict

import pytest

from redrive import PublishError
from tests.rabbitmq.support import Other, numbers, until
from tools.servers import RabbitMQCluster

BATCH = 20


def leader_of(cluster, queue):
    queues = json.loads(cluster.ctl("list_queues", "name", "leader", "--formatter", "json"))
    name = next(found["leader"] for found in queues if found["name"] == queue)
    return next(node for node in cluster.nodes if node.name == name)


@pytest.mark.timeout(900)
@pytest.mark.soak
@pytest.mark.parametrize(("rounds", "pause"), [(1, 0.1), (4, 0.005)])
async def test_no_confirmed_message_is_lost_when_the_leader_dies_and_each_node_restarts(rounds, pause):
    confirmed = set()

    async def publish_forever():
        for start in itertools.count(0, BATCH):
            batch = range(start, start + BATCH)
            sending = [app.publish(other.name, str(n), key=str(n % BATCH)) for n in batch]
            for number, outcome in zip(batch, await asyncio.gather(*sending, return_exceptions=True), strict=True):
                assert outcome is None or isinstance(outcome, PublishError)
                if outcome is None:
                    confirmed.add(number)
            await asyncio.sleep(pause)

    async def progress():
        goal = len(set(numbers(app))) + 2 * BATCH
        await until(lambda: len(app.seen) >= goal and len(set(numbers(app))) >= goal, 120)

    with RabbitMQCluster() as cluster:
        other = Other(cluster.url)
        app = other.app(handler=lambda _: asyncio.sleep(0.002))
        async with app.running(cluster.url) as runtime:
            load = asyncio.create_task(publish_forever())
            for _ in range(rounds):
                await progress()
                first = await asyncio.to_thread(leader_of, cluster, f"{other.name}.g")
                for node in [first, *(node for node in cluster.nodes if node is not first)]:
                    await asyncio.to_thread(node.kill if node is first else node.stop)
                    await progress()
                    await asyncio.to_thread(node.start)
            await progress()
            assert not load.done()
            load.cancel()
            await until(lambda: confirmed <= set(numbers(app)) and not runtime.not_ready(), 120)

    first_sightings = defaultdict(list)
    for number in dict.fromkeys(numbers(app)):
        if number in confirmed:
            first_sightings[number % BATCH].append(number)
    assert all(found == sorted(found) for found in first_sightings.values())
    print(f"{len(confirmed)} confirmed, {len(app.seen) - len(set(numbers(app)))} duplicates")
